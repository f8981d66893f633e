/* Linked into the command for `make coverage`. It hooks each new Lua state, and coroutines inherit
 * the hook. A line is logged when it first runs, so a process that is killed counts too. */
#include <errno.h>
#include <fcntl.h>
#include <lualib.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifndef LINE_LOG
#define LINE_LOG "lines"
#endif

/* By hash. A collision can only lose a line. */
enum { SLOTS = 1 << 22 };
static atomic_bool is_logged[SLOTS];

static void log_line(lua_State *L, lua_Debug *event) {
  static const char PREFIX[] = "@[moonloop]/";
  lua_getinfo(L, "S", event);
  if (strncmp(event->source, PREFIX, sizeof PREFIX - 1) != 0) return;
  const char *file = event->source + sizeof PREFIX - 1;
  uint32_t slot = 0;
  for (const char *letter = file; *letter; letter++) slot = slot * 31 + (unsigned char)*letter;
  slot = (slot + (uint32_t)event->currentline * 2654435761U) % SLOTS;
  if (is_logged[slot]) return;
  int saved_errno = errno, log = open(LINE_LOG, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (log >= 0) {
    is_logged[slot] = dprintf(log, "lua/moonloop/%s:%d\n", file, event->currentline) > 0;
    close(log);
  }
  errno = saved_errno;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
void __real_luaL_openlibs(lua_State *L);

void __wrap_luaL_openlibs(lua_State *L) {
  __real_luaL_openlibs(L);
  lua_sethook(L, log_line, LUA_MASKLINE, 0);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

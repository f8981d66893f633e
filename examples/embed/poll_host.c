/* A host that sleeps in its own poll. It runs each line of its input as a task, and ends when the
 * input and the tasks have.
 *
 *   echo 'print(require("moonloop").sleep(1, "hello"))' | poll_host */
#include <lauxlib.h>
#include <limits.h>
#include <lualib.h>
#include <math.h>
#include <moonloop.h>
#include <poll.h>
#include <stdbool.h>
#include <unistd.h>

/* Returns false at the end of the input. */
static bool start_next_line(lua_State *L) {
  char line[1024];
  if (!fgets(line, sizeof line, stdin)) return false;
  if (luaL_loadstring(L, line) == LUA_OK)
    moonloop_create_task(L, 0);
  else
    (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
  lua_pop(L, 1); /* the loop holds the task */
  return true;
}

/* Rounded up, or the host would spin through the last millisecond. */
static int timeout_in_milliseconds(moonloop *loop) {
  double seconds = moonloop_timeout(loop);
  return seconds < 0 ? -1 : (int)fmin(ceil(seconds * 1000), INT_MAX);
}

int main(void) {
  (void)setvbuf(stdin, NULL, _IONBF, 0); /* poll cannot see into a buffer */
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  moonloop *loop = moonloop_open(L, NULL);
  if (!loop) return 1;

  struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {moonloop_fd(loop), POLLIN, 0}};
  struct pollfd *input = &watched[0];
  int work = 0;
  while (work > 0 || (work == 0 && input->fd >= 0)) {
    int ready = poll(watched, 2, timeout_in_milliseconds(loop));
    if (ready > 0 && input->revents && !start_next_line(L)) input->fd = -1;
    work = moonloop_tick(loop, -1);
  }
  lua_close(L);
  return work < 0;
}

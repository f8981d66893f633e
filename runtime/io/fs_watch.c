/* inotify, as a stream of events that Lua decodes. They stay in the system's bounded queue until a
 * task reads. libuv's own watcher would take them at once, and hides an overflow. */
#include <errno.h>
#include <sys/inotify.h>

#include "io/io.h"
#include "io/status.h"
#include "io/stream.h"

/* inotify(label) */
static int new_inotify(lua_State *L) {
  const char *label = ml_check_text(L, 1);
  ml_stream *stream = ml_stream_new(L, ml_loop_of(L), label);
  int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  int status = fd < 0 ? -errno : ml_pollable_open(&stream->pollable, fd, false);
  ml_stream_set_transport(stream, &ml_pipe_transport, ML_READS);
  if (status == 0) return 1;
  ml_handle_close(&stream->pollable.handle);
  return ml_push_status(L, label, status);
}

/* Takes a stream and a folder, and returns the number that the folder's events carry. A folder that
 * is watched already keeps the events that it had. */
static int add_events(lua_State *L, uint32_t mask) {
  const ml_stream *stream = ml_check_stream(L, 1);
  const char *path = ml_check_text(L, 2);
  int number = inotify_add_watch(stream->pollable.fd, path, mask | IN_ONLYDIR | IN_MASK_ADD);
  if (number < 0) return ml_push_status(L, path, -errno);
  lua_pushinteger(L, number);
  return 1;
}

/* inotify_add(stream, folder, follows_link) */
static int add_folder(lua_State *L) {
  return add_events(L, IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_MOVE_SELF |
                           IN_EXCL_UNLINK | (lua_toboolean(L, 3) ? 0 : IN_DONT_FOLLOW));
}

/* inotify_add_parent(stream, folder): just for entries that are deleted or replaced. */
static int add_parent(lua_State *L) { return add_events(L, IN_DELETE | IN_MOVED_TO); }

/* inotify_remove(stream, number). The system may have removed it already. */
static int remove_folder(lua_State *L) {
  inotify_rm_watch(ml_check_stream(L, 1)->pollable.fd, (int)luaL_checkinteger(L, 2));
  return 0;
}

void ml_open_fs_watch(lua_State *L) {
  static const luaL_Reg functions[] = {{"inotify", new_inotify},
                                       {"inotify_add", add_folder},
                                       {"inotify_add_parent", add_parent},
                                       {"inotify_remove", remove_folder},
                                       {NULL, NULL}};
  ml_add_functions(L, functions);
}

/* One watcher serves all of a loop's children: libuv sends a message to each watcher of a signal,
 * and drops those that its pipe has no room for. */
#include "io/reaper.h"

#include <signal.h>
#include <sys/wait.h>

#include "io/signal.h"

struct ml_reaper {
  ml_resource resource;
  ml_loop *loop;
  ml_signal_watcher watcher;
  ml_link children;
};

static void on_signal(uv_signal_t *uv, int number) {
  (void)number;
  ml_reaper *self = uv->data;
  for (ml_link *link = self->children.next; link != &self->children;) {
    ml_reaping *reaping = ML_CONTAINER(link, ml_reaping, link);
    link = link->next;
    int status;
    if (waitpid(reaping->pid, &status, WNOHANG) <= 0) continue;
    ml_reaping_end(reaping);
    reaping->on_exit(reaping, status);
  }
}

int ml_reaping_begin(ml_reaping *reaping, ml_reaper *reaper, ml_on_exit *on_exit) {
  bool is_first = ml_list_is_empty(&reaper->children);
  *reaping = (ml_reaping){.reaper = reaper, .on_exit = on_exit};
  ml_list_append(&reaper->children, &reaping->link);
  return is_first ? ml_signal_start(&reaper->watcher, SIGCHLD, on_signal) : 0;
}

void ml_reaping_end(ml_reaping *reaping) {
  ml_reaper *reaper = reaping->reaper;
  if (!reaper) return;
  reaping->reaper = NULL;
  ml_unlink(&reaping->link);
  if (ml_list_is_empty(&reaper->children)) ml_signal_stop(&reaper->watcher, SIGCHLD);
}

static void on_closed(uv_handle_t *uv) {
  ml_reaper *self = uv->data;
  ml_free(self->loop, self, sizeof *self);
}

static void destroy(ml_resource *resource) {
  ml_reaper *self = ML_CONTAINER(resource, ml_reaper, resource);
  ml_unlink(&resource->link);
  while (!ml_list_is_empty(&self->children))
    ml_reaping_end(ML_CONTAINER(self->children.next, ml_reaping, link));
  uv_close((uv_handle_t *)&self->watcher.uv, on_closed);
}

ml_reaper *ml_get_reaper(lua_State *L, ml_loop *loop) {
  static const char key;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &key);
  ml_reaper *self = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (self) return self;
  self = ml_allocate(loop, sizeof *self);
  if (!self) ml_raise_no_memory(L);
  *self = (ml_reaper){.resource.destroy = destroy, .loop = loop};
  ml_list_init(&self->children);
  /* This cannot fail, since a loop opens its pipe for signals when it is made. */
  uv_signal_init(loop->libuv, &self->watcher.uv);
  self->watcher.uv.data = self;
  uv_unref((uv_handle_t *)&self->watcher.uv);
  ml_list_append(&loop->resources, &self->resource.link);
  lua_pushlightuserdata(L, self);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &key);
  return self;
}

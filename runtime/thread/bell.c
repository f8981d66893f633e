#include "thread/bell.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A ringer may be the last to use it, so it does not come from the host's allocator. */
struct ml_belfry {
  ml_resource resource;
  ml_loop *loop;
  uv_poll_t uv;
  int fd, wanted;
  bool wakes_host;
  atomic_int users;     /* the loop, and each thread between ringing and waking */
  pthread_mutex_t lock; /* for the rest, and the bells' links */
  ml_link rung;
  bool is_closed;
};

static const char belfry_key = 0;

static void on_rung(uv_poll_t *uv, int status, int events) {
  (void)status, (void)events;
  ml_belfry *belfry = uv->data;
  eventfd_read(belfry->fd, &(eventfd_t){0});
  pthread_mutex_lock(&belfry->lock);
  /* Only those rung so far, so that a busy thread cannot keep the loop here. */
  ml_link end;
  ml_list_append(&belfry->rung, &end);
  while (belfry->rung.next != &end) {
    ml_bell *bell = ML_CONTAINER(belfry->rung.next, ml_bell, link);
    ml_unlink(&bell->link);
    pthread_mutex_unlock(&belfry->lock);
    bell->on_ring(bell);
    pthread_mutex_lock(&belfry->lock);
  }
  ml_unlink(&end);
  pthread_mutex_unlock(&belfry->lock);
}

static void leave(ml_belfry *belfry) {
  if (--belfry->users > 0) return;
  close(belfry->fd);
  pthread_mutex_destroy(&belfry->lock);
  free(belfry);
}

static void on_closed(uv_handle_t *uv) { leave(uv->data); }

static void destroy(ml_resource *resource) {
  ml_belfry *belfry = ML_CONTAINER(resource, ml_belfry, resource);
  ml_unlink(&resource->link);
  pthread_mutex_lock(&belfry->lock);
  belfry->is_closed = true;
  pthread_mutex_unlock(&belfry->lock);
  uv_close((uv_handle_t *)&belfry->uv, on_closed);
}

ml_belfry *ml_belfry_of(lua_State *L, ml_loop *loop) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &belfry_key);
  ml_belfry *belfry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (belfry) return belfry;
  lua_pushboolean(L, false); /* takes the place, so that nothing raises after the allocation */
  lua_rawsetp(L, LUA_REGISTRYINDEX, &belfry_key);
  belfry = malloc(sizeof *belfry);
  if (!belfry) ml_raise_no_memory(L);
  *belfry = (ml_belfry){.resource.destroy = destroy,
                        .loop = loop,
                        .uv.data = belfry,
                        .users = 1,
                        .wakes_host = loop->host.wake != NULL};
  int fd = belfry->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  int status = fd < 0 ? uv_translate_sys_error(errno) : uv_poll_init(loop->libuv, &belfry->uv, fd);
  if (status < 0) {
    if (fd >= 0) close(fd);
    free(belfry);
    ml_misuse(L, "cannot listen to other threads: %s", uv_strerror(status));
  }
  uv_poll_start(&belfry->uv, UV_READABLE, on_rung);
  uv_unref((uv_handle_t *)&belfry->uv);
  pthread_mutex_init(&belfry->lock, NULL);
  ml_list_init(&belfry->rung);
  ml_list_append(&loop->resources, &belfry->resource.link);
  lua_pushlightuserdata(L, belfry);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &belfry_key);
  return belfry;
}

void ml_bell_init(ml_bell *bell, ml_belfry *belfry, void (*on_ring)(ml_bell *)) {
  *bell = (ml_bell){.belfry = belfry, .on_ring = on_ring};
  ml_list_init(&bell->link);
}

ml_belfry *ml_bell_ring(ml_bell *bell) {
  ml_belfry *belfry = bell->belfry;
  pthread_mutex_lock(&belfry->lock);
  bool is_open = !belfry->is_closed;
  if (is_open && !ml_is_linked(&bell->link)) ml_list_append(&belfry->rung, &bell->link);
  belfry->users += is_open;
  pthread_mutex_unlock(&belfry->lock);
  return is_open ? belfry : NULL;
}

void ml_belfry_wake(ml_belfry *belfry) {
  if (!belfry) return;
  eventfd_write(belfry->fd, 1);
  if (belfry->wakes_host) {
    pthread_mutex_lock(&belfry->lock);
    if (!belfry->is_closed) belfry->loop->host.wake(belfry->loop->host.data);
    pthread_mutex_unlock(&belfry->lock);
  }
  leave(belfry);
}

void ml_bell_silence(ml_bell *bell) {
  pthread_mutex_lock(&bell->belfry->lock);
  ml_unlink(&bell->link);
  pthread_mutex_unlock(&bell->belfry->lock);
}

void ml_bell_want(ml_bell *bell, int change) {
  ml_belfry *belfry = bell->belfry;
  belfry->wanted += change;
  if (belfry->wanted > 0)
    uv_ref((uv_handle_t *)&belfry->uv);
  else
    uv_unref((uv_handle_t *)&belfry->uv);
}

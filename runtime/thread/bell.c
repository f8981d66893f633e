#include "thread/bell.h"

#include <pthread.h>

struct ml_belfry {
  ml_resource resource;
  ml_loop *loop;
  uv_async_t uv;
  int wanted;
  pthread_mutex_t lock; /* for the rest, and the bells' links */
  ml_link rung;
  bool is_closed;
};

static const char belfry_key = 0;

static void on_rung(uv_async_t *uv) {
  ml_belfry *belfry = uv->data;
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

static void on_closed(uv_handle_t *uv) {
  ml_belfry *belfry = uv->data;
  pthread_mutex_destroy(&belfry->lock);
  ml_free(belfry->loop, belfry, sizeof *belfry);
}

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
  belfry = ml_allocate(loop, sizeof *belfry);
  if (!belfry) ml_raise_no_memory(L);
  *belfry = (ml_belfry){.resource.destroy = destroy, .loop = loop, .uv.data = belfry};
  /* It cannot fail: it shares the descriptor of the loop's own `wake`. */
  uv_async_init(loop->libuv, &belfry->uv, on_rung);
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

void ml_bell_ring(ml_bell *bell) {
  ml_belfry *belfry = bell->belfry;
  pthread_mutex_lock(&belfry->lock);
  if (!belfry->is_closed) {
    /* The host is woken even so: a tick does not poll for a ring that nobody was waiting for. */
    if (!ml_is_linked(&bell->link)) ml_list_append(&belfry->rung, &bell->link);
    uv_async_send(&belfry->uv);
    const moonloop_options *host = &belfry->loop->host;
    if (host->wake) host->wake(host->data);
  }
  pthread_mutex_unlock(&belfry->lock);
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

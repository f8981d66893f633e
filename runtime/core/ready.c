#include "core/ready.h"

#include "core/loop.h"

enum { SPARES_KEPT = 16 };

void ml_ready_add_spare(lua_State *L, ml_loop *loop) {
  luaL_checkstack(L, 4, NULL);
  ml_batch *batch = lua_newuserdatauv(L, sizeof *batch, 1);
  *batch = (ml_batch){.values = lua_newthread(L)};
  lua_setiuservalue(L, -2, 1);
  if (!lua_checkstack(batch->values, ML_BATCH_VALUES + ML_BATCH_MARGIN)) ml_raise_no_memory(L);
  batch->anchor = ml_anchor(L, loop, -1);
  lua_pop(L, 1);
  batch->next = loop->ready.spares;
  loop->ready.spares = batch;
  loop->ready.spare_count++;
}

static ml_batch *take_spare(ml_ready *ready) {
  ml_batch *batch = ready->spares;
  ready->spares = batch->next;
  ready->spare_count--;
  batch->next = NULL;
  return batch;
}

static void recycle_oldest(ml_loop *loop) {
  ml_ready *ready = &loop->ready;
  ml_batch *batch = ready->oldest;
  lua_settop(batch->values, 0);
  batch->added = batch->taken = batch->values_added = batch->values_taken = 0;
  if (batch == ready->newest) return;
  ready->oldest = batch->next;
  if (ready->spare_count >= SPARES_KEPT) {
    ml_release(loop, batch->anchor);
    return;
  }
  batch->next = ready->spares;
  ready->spares = batch;
  ready->spare_count++;
}

void ml_ready_init(lua_State *L, ml_loop *loop) {
  if (loop->ready.oldest) return;
  ml_ready_add_spare(L, loop);
  loop->ready.oldest = loop->ready.newest = take_spare(&loop->ready);
}

/* Returns a batch, now the newest, with room for `size` values. May raise a memory error. */
static ml_batch *make_room(lua_State *L, ml_loop *loop, int size) {
  ml_ready *ready = &loop->ready;
  if (!ready->spares) ml_ready_add_spare(L, loop);
  bool is_empty = ready->newest->added == 0;
  ml_batch *batch = is_empty ? ready->newest : ready->spares;
  if (!lua_checkstack(batch->values, size + ML_BATCH_MARGIN)) ml_raise_no_memory(L);
  if (!is_empty) {
    ready->newest->next = take_spare(ready);
    ready->newest = batch;
  }
  return batch;
}

void ml_ready_add_callback(lua_State *L, ml_loop *loop, int size) {
  ml_batch *batch = loop->ready.newest;
  if (ML_RARELY(batch->added == ML_BATCH_CALLBACKS || batch->values_added + size > ML_BATCH_VALUES))
    batch = make_room(L, loop, size);
  batch->sizes[batch->added++] = size;
  batch->values_added += size;
  loop->ready.callbacks_added++;
  if (ML_RARELY(loop->ready.is_dozing)) ml_rouse(&loop->ready);
  lua_xmove(L, batch->values, size);
}

int ml_ready_take_callback(lua_State *L, ml_loop *loop) {
  ml_batch *batch = loop->ready.oldest;
  lua_State *values = batch->values;
  int size = batch->sizes[batch->taken++], first = batch->values_taken + 1;
  batch->values_taken += size;
  loop->ready.callbacks_taken++;
  bool fits = size <= ML_BATCH_MARGIN;
  if (ML_USUALLY(fits)) {
    for (int i = 0; i < size; i++) lua_pushvalue(values, first + i);
    lua_xmove(values, L, size);
  } else if ((fits = lua_checkstack(L, size))) {
    for (int i = 0; i < size; i++) {
      lua_pushvalue(values, first + i);
      lua_xmove(values, L, 1);
    }
  }
  if (batch->taken == batch->added) recycle_oldest(loop);
  if (!fits) luaL_error(L, "no room on the stack for a callback's arguments");
  return size;
}

void ml_ready_drop_callbacks(ml_loop *loop) {
  while (loop->ready.oldest->added > 0) recycle_oldest(loop);
  loop->ready.callbacks_taken = loop->ready.callbacks_added;
}

/* ml.Queue. The items lie in a ring, in the array part of the table that is its user value. */
#include <math.h>

#include "core/core.h"
#include "core/waiters.h"

typedef struct {
  const ml_type *type;
  size_t count, capacity;
  size_t head, ring_size; /* the size is a power of two */
  bool closed;
  ml_waiters getters, putters;
} queue;

static const ml_type queue_type = {"Queue", sizeof(queue)};

enum { MIN_RING = 4, SHRINK_ABOVE = 1024, MAX_RING = 1 << 30 };

static queue *check_queue(lua_State *L) { return ml_check_object(L, 1, &queue_type); }

static lua_Integer ring_index(const queue *queue, size_t offset) {
  return (lua_Integer)((queue->head + offset) & (queue->ring_size - 1)) + 1;
}

/* Moves the items of the queue at index 1 to a new ring. May run finalizers, which can put and get,
 * so the caller looks at the queue afresh. */
static void resize_ring(lua_State *L, queue *queue, size_t size) {
  if (size > MAX_RING) ml_raise_no_memory(L);
  lua_createtable(L, (int)size, 0);
  if (queue->count > size) {
    lua_pop(L, 1);
    return;
  }
  lua_getiuservalue(L, 1, 1);
  for (size_t i = 0; i < queue->count; i++) {
    lua_rawgeti(L, -1, ring_index(queue, i));
    lua_rawseti(L, -3, (lua_Integer)i + 1);
  }
  lua_pop(L, 1);
  lua_setiuservalue(L, 1, 1);
  queue->head = 0;
  queue->ring_size = size;
}

/* Makes a free place in the ring, if the capacity allows one. Runs before a put decides
 * anything. */
static inline void fit_ring(lua_State *L, queue *queue) {
  while (ML_RARELY(queue->count == queue->ring_size && queue->count < queue->capacity))
    resize_ring(L, queue, queue->ring_size ? queue->ring_size * 2 : MIN_RING);
}

static size_t room(const queue *queue) { return queue->capacity - queue->count; }

/* Adds argument 2, and returns true to Lua. */
static inline int add(lua_State *L, ml_loop *loop, queue *queue) {
  lua_getiuservalue(L, 1, 1);
  lua_pushvalue(L, 2);
  lua_rawseti(L, -2, ring_index(queue, queue->count++));
  ml_waiters_offer(loop, &queue->getters, queue->count);
  lua_pushboolean(L, true);
  return 1;
}

/* Returns the oldest item to Lua. */
static inline int take(lua_State *L, ml_loop *loop, queue *queue) {
  lua_Integer index = ring_index(queue, 0);
  lua_getiuservalue(L, 1, 1);
  lua_rawgeti(L, -1, index);
  lua_pushnil(L);
  lua_rawseti(L, -3, index);
  queue->head++;
  if (--queue->count == 0 && ML_RARELY(queue->ring_size > SHRINK_ABOVE || queue->closed)) {
    lua_pushnil(L); /* a burst's ring is not kept for ever */
    lua_setiuservalue(L, 1, 1);
    queue->ring_size = 0;
    if (queue->closed) ml_waiters_wake_all(loop, &queue->getters);
  }
  if (!queue->closed) ml_waiters_offer(loop, &queue->putters, room(queue));
  return 1;
}

static int report_closed(lua_State *L) {
  lua_pushnil(L);
  lua_pushliteral(L, "closed");
  return 2;
}

static void check_item(lua_State *L) {
  if (lua_type(L, 2) <= LUA_TNIL) ml_raise_argument(L, 2, "an item cannot be nil");
}

static int resume_put(lua_State *L, ml_loop *loop, ml_task *task) {
  queue *queue = lua_touserdata(L, 1);
  ml_waiters_arrive(task);
  fit_ring(L, queue);
  if (queue->closed) return report_closed(L);
  if (room(queue) > 0) return add(L, loop, queue);
  return ml_waiters_rejoin(L, loop, task, &queue->putters, 1);
}

static const ml_wait_kind put_wait = {
    .what = "room in a queue", .resume = resume_put, .undo = ml_waiters_undo};

static int queue_put(lua_State *L) {
  ml_loop *loop = ml_loop_upvalue(L);
  queue *queue = check_queue(L);
  check_item(L);
  fit_ring(L, queue);
  ml_task *task = ml_wait_check(L, loop);
  if (ML_RARELY(queue->closed)) return report_closed(L);
  if (room(queue) > queue->putters.woken) return add(L, loop, queue);
  ml_waiters_join(L, loop, task, &queue->putters, &put_wait, 1);
  return ml_wait(L, loop, task);
}

static int resume_get(lua_State *L, ml_loop *loop, ml_task *task) {
  queue *queue = lua_touserdata(L, 1);
  ml_waiters_arrive(task);
  if (queue->count > 0) return take(L, loop, queue);
  if (queue->closed) return report_closed(L);
  return ml_waiters_rejoin(L, loop, task, &queue->getters, 1);
}

static const ml_wait_kind get_wait = {
    .what = "an item from a queue", .resume = resume_get, .undo = ml_waiters_undo};

static int queue_get(lua_State *L) {
  ml_loop *loop = ml_loop_upvalue(L);
  queue *queue = check_queue(L);
  ml_task *task = ml_wait_check(L, loop);
  if (queue->count > queue->getters.woken) return take(L, loop, queue);
  if (queue->closed && queue->count == 0) return report_closed(L);
  ml_waiters_join(L, loop, task, &queue->getters, &get_wait, 1);
  return ml_wait(L, loop, task);
}

static int queue_put_nowait(lua_State *L) {
  queue *queue = check_queue(L);
  check_item(L);
  fit_ring(L, queue);
  if (queue->closed) return report_closed(L);
  if (room(queue) > 0) return add(L, ml_loop_upvalue(L), queue);
  lua_pushboolean(L, false);
  return 1;
}

static int queue_get_nowait(lua_State *L) {
  queue *queue = check_queue(L);
  if (queue->count > 0) return take(L, ml_loop_upvalue(L), queue);
  if (queue->closed) return report_closed(L);
  lua_pushnil(L);
  return 1;
}

static int queue_close(lua_State *L) {
  ml_loop *loop = ml_loop_upvalue(L);
  queue *queue = check_queue(L);
  queue->closed = true;
  ml_waiters_wake_all(loop, &queue->putters);
  /* While items are left, a getter in line may yet stand in for a cancelled one. */
  if (queue->count == 0) ml_waiters_wake_all(loop, &queue->getters);
  return 0;
}

static int queue_items(lua_State *L) {
  check_queue(L);
  lua_getfield(L, 1, "get");
  lua_pushvalue(L, 1);
  return 2;
}

static int queue_length(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)check_queue(L)->count);
  return 1;
}

static int new_queue(lua_State *L) {
  bool is_bounded = !lua_isnoneornil(L, 1) && lua_tonumber(L, 1) != INFINITY;
  size_t capacity = is_bounded ? (size_t)ml_check_integer(L, 1, 1, LUA_MAXINTEGER) : SIZE_MAX;
  queue *queue = ml_new_object(L, &queue_type, 1);
  queue->capacity = capacity;
  ml_waiters_init(&queue->getters);
  ml_waiters_init(&queue->putters);
  return 1;
}

void ml_open_queue(lua_State *L) {
  static const luaL_Reg methods[] = {{"put", queue_put},
                                     {"get", queue_get},
                                     {"put_nowait", queue_put_nowait},
                                     {"get_nowait", queue_get_nowait},
                                     {"close", queue_close},
                                     {"items", queue_items},
                                     {NULL, NULL}};
  static const luaL_Reg metamethods[] = {
      {"__len", queue_length}, {"__close", queue_close}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"Queue", new_queue}, {NULL, NULL}};
  ml_define_type(L, &queue_type, methods, metamethods);
  ml_add_functions(L, functions);
}

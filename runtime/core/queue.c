/* ml.Queue. Lua holds a table, not the userdata, because finding a method through a metatable would
 * cost as much as the rest of a call. `put` and `get` are closures in that table, which reach the
 * state and the ring of items without a look-up. */
#include <math.h>

#include "core/core.h"
#include "core/waiters.h"

/* The user values of the state. The ring is a table whose array part holds the items. */
enum { RING_VALUE = 1, PUT_VALUE, GET_VALUE };

typedef struct {
  const ml_type *type;
  ml_loop *loop;
  const void *face; /* the table that Lua holds */
  size_t count, capacity;
  size_t head, ring_size; /* the size is a power of two */
  bool closed;
  ml_waiters getters, putters;
} queue;

static const ml_type queue_type = {"Queue", sizeof(queue)};

enum { SHRINK_ABOVE = 1024 };

/* A method's stack. The state and the ring are there only if they are not its own upvalues. */
enum { FACE = 1, ITEM, STATE, RING };
#define OWN_STATE lua_upvalueindex(2)
#define OWN_RING lua_upvalueindex(3)

/* Pushes the state and the ring. */
static queue *check_queue(lua_State *L) {
  if (!lua_istable(L, FACE)) ml_raise_type(L, FACE, queue_type.name);
  lua_settop(L, ITEM);
  lua_rawgetp(L, FACE, &queue_type);
  queue *queue = ml_test_object(L, STATE, &queue_type);
  if (!queue) ml_raise_type(L, FACE, queue_type.name);
  lua_getiuservalue(L, STATE, RING_VALUE);
  return queue;
}

/* For `put` and `get`, which can also be taken from one queue and called on another. */
static inline queue *find_queue(lua_State *L, int *ring) {
  queue *own = lua_touserdata(L, OWN_STATE);
  *ring = ML_USUALLY(lua_topointer(L, FACE) == own->face) ? OWN_RING : RING;
  return *ring == OWN_RING ? own : check_queue(L);
}

static int state_beside(int ring) { return ring == RING ? STATE : OWN_STATE; }

static int ring_after_wait(lua_State *L, const queue *queue) {
  if (ML_USUALLY(lua_touserdata(L, OWN_STATE) == queue)) return OWN_RING;
  lua_getiuservalue(L, STATE, RING_VALUE); /* it may have been replaced */
  lua_replace(L, RING);
  return RING;
}

static lua_Integer ring_index(const queue *queue, size_t offset) {
  return (lua_Integer)((queue->head + offset) & (queue->ring_size - 1)) + 1;
}

/* Doubles a full ring in place. May raise a memory error, which loses nothing. */
static void grow_ring(lua_State *L, queue *queue, int ring) {
  lua_Integer size = (lua_Integer)queue->ring_size, wrapped = ring_index(queue, 0) - 1;
  for (lua_Integer i = 1; i <= wrapped; i++) {
    lua_rawgeti(L, ring, i);
    lua_rawseti(L, ring, size + i);
  }
  for (lua_Integer i = 1; i <= wrapped; i++) {
    lua_pushnil(L);
    lua_rawseti(L, ring, i);
  }
  queue->head = (size_t)wrapped;
  queue->ring_size *= 2;
}

/* A burst's ring is not kept for ever: the state and both closures get a new one. May raise a
 * memory error and run finalizers. */
static void replace_empty_ring(lua_State *L, queue *queue, int ring) {
  int state = state_beside(ring);
  lua_newtable(L);
  if (queue->count == 0) {
    queue->ring_size = 1;
    for (int closure = PUT_VALUE; closure <= GET_VALUE; closure++) {
      lua_getiuservalue(L, state, closure);
      lua_pushvalue(L, -2);
      lua_setupvalue(L, -2, 3);
      lua_pop(L, 1);
    }
    lua_setiuservalue(L, state, RING_VALUE);
  } else {
    lua_pop(L, 1);
  }
}

static size_t room(const queue *queue) { return queue->capacity - queue->count; }

/* Adds the item, and returns true to Lua. */
static inline int add(lua_State *L, queue *queue, int ring) {
  if (ML_RARELY(queue->count == queue->ring_size)) grow_ring(L, queue, ring);
  lua_pushvalue(L, ITEM);
  lua_rawseti(L, ring, ring_index(queue, queue->count));
  ml_waiters_offer(queue->loop, &queue->getters, ++queue->count);
  lua_pushboolean(L, true);
  return 1;
}

/* Returns the oldest item to Lua. */
static inline int take(lua_State *L, queue *queue, int ring) {
  lua_Integer index = ring_index(queue, 0);
  if (lua_rawgeti(L, ring, index) >= LUA_TSTRING) { /* a number or boolean keeps nothing alive */
    lua_pushnil(L);
    lua_rawseti(L, ring, index);
  }
  queue->head++;
  queue->count--;
  if (ML_USUALLY(!queue->closed))
    ml_waiters_offer(queue->loop, &queue->putters, room(queue));
  else if (queue->count == 0)
    ml_waiters_wake_all(queue->loop, &queue->getters);
  if (ML_RARELY(queue->ring_size > SHRINK_ABOVE) && queue->count == 0)
    replace_empty_ring(L, queue, ring);
  return 1;
}

static int report_closed(lua_State *L) {
  lua_pushnil(L);
  lua_pushliteral(L, "closed");
  return 2;
}

static void check_item(lua_State *L) {
  if (lua_type(L, ITEM) <= LUA_TNIL) ml_raise_argument(L, ITEM, "an item cannot be nil");
}

static int resume_put(lua_State *L, ml_loop *loop, ml_task *task) {
  queue *self = ML_CONTAINER(task->on.object, queue, putters);
  int ring = ring_after_wait(L, self);
  ml_waiters_arrive(task);
  if (self->closed) return report_closed(L);
  if (room(self) > 0) return add(L, self, ring);
  return ml_waiters_rejoin(L, loop, task, &self->putters, state_beside(ring));
}

static const ml_wait_kind put_wait = {
    .what = "room in a queue", .resume = resume_put, .undo = ml_waiters_undo, .lingers = true};

static int queue_put(lua_State *L) {
  int ring;
  queue *queue = find_queue(L, &ring);
  check_item(L);
  ml_task *task = ml_wait_check(L, queue->loop);
  if (ML_RARELY(queue->closed)) return report_closed(L);
  if (room(queue) > queue->putters.woken) return add(L, queue, ring);
  ml_waiters_join(L, queue->loop, task, &queue->putters, &put_wait, state_beside(ring));
  return ml_wait(L, queue->loop, task);
}

static int resume_get(lua_State *L, ml_loop *loop, ml_task *task) {
  queue *self = ML_CONTAINER(task->on.object, queue, getters);
  int ring = ring_after_wait(L, self);
  ml_waiters_arrive(task);
  if (self->count > 0) return take(L, self, ring);
  if (self->closed) return report_closed(L);
  return ml_waiters_rejoin(L, loop, task, &self->getters, state_beside(ring));
}

static const ml_wait_kind get_wait = {
    .what = "an item from a queue", .resume = resume_get, .undo = ml_waiters_undo, .lingers = true};

static int queue_get(lua_State *L) {
  int ring;
  queue *queue = find_queue(L, &ring);
  ml_task *task = ml_wait_check(L, queue->loop);
  if (queue->count > queue->getters.woken) return take(L, queue, ring);
  if (queue->closed && queue->count == 0) return report_closed(L);
  ml_waiters_join(L, queue->loop, task, &queue->getters, &get_wait, state_beside(ring));
  return ml_wait(L, queue->loop, task);
}

static int queue_put_nowait(lua_State *L) {
  queue *queue = check_queue(L);
  check_item(L);
  if (queue->closed) return report_closed(L);
  if (room(queue) > 0) return add(L, queue, RING);
  lua_pushboolean(L, false);
  return 1;
}

static int queue_get_nowait(lua_State *L) {
  queue *queue = check_queue(L);
  if (queue->count > 0) return take(L, queue, RING);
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
  lua_getiuservalue(L, STATE, GET_VALUE);
  lua_pushvalue(L, 1);
  return 2;
}

static int queue_length(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)check_queue(L)->count);
  return 1;
}

/* The table, the state and the ring are the top three values. */
static void add_closure(lua_State *L, const char *name, lua_CFunction function, int user_value) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, -3);
  lua_pushvalue(L, -3);
  lua_pushcclosure(L, function, 3);
  lua_pushvalue(L, -1);
  lua_setiuservalue(L, -4, user_value);
  lua_setfield(L, -4, name);
}

static int new_queue(lua_State *L) {
  bool is_bounded = !lua_isnoneornil(L, 1) && lua_tonumber(L, 1) != INFINITY;
  size_t capacity = is_bounded ? (size_t)ml_check_integer(L, 1, 1, LUA_MAXINTEGER) : SIZE_MAX;
  lua_createtable(L, 0, 3);
  queue *self = lua_newuserdatauv(L, sizeof *self, GET_VALUE);
  *self = (queue){.type = &queue_type,
                  .loop = ml_loop_upvalue(L),
                  .face = lua_topointer(L, -2),
                  .capacity = capacity,
                  .ring_size = 1};
  ml_waiters_init(&self->getters);
  ml_waiters_init(&self->putters);
  lua_newtable(L);
  add_closure(L, "put", queue_put, PUT_VALUE);
  add_closure(L, "get", queue_get, GET_VALUE);
  lua_setiuservalue(L, -2, RING_VALUE);
  lua_rawsetp(L, -2, &queue_type);
  ml_set_type(L, &queue_type);
  return 1;
}

void ml_open_queue(lua_State *L) {
  static const luaL_Reg methods[] = {{"put_nowait", queue_put_nowait},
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

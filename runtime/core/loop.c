/* Making and ending the loop. */
#include "core/loop.h"

#include <fcntl.h>
#include <string.h>

#include "core/core.h"
#include "core/failure.h"
#include "core/interrupt.h"
#include "core/scope.h"

const ml_type ml_loop_type = {"Loop", sizeof(ml_loop)};

static const char loop_key = 0;

void ml_push_loop(lua_State *L) { lua_rawgetp(L, LUA_REGISTRYINDEX, &loop_key); }

ml_loop *ml_loop_find(lua_State *L) {
  ml_push_loop(L);
  ml_loop *loop = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return loop;
}

void ml_set_stored_at(lua_State *L, ml_loop *loop, ml_stored table, lua_Integer key) {
  /* On `L`, because a memory error on the store's thread would have no handler. */
  ml_push_stored(L, loop, table);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, key);
  lua_pop(L, 2);
}

int ml_anchor(lua_State *L, ml_loop *loop, int index) {
  lua_pushvalue(L, index);
  if (ML_USUALLY(loop->anchors.first_free != 0)) { /* reusing a slot cannot fail */
    lua_xmove(L, loop->store, 1);
    return ml_anchors_add(loop->store, &loop->anchors, ML_ANCHORS);
  }
  ml_set_stored_at(L, loop, ML_ANCHORS, loop->anchors.size + 1);
  return ++loop->anchors.size;
}

void ml_push_hook(lua_State *L, ml_loop *loop, const char *name) {
  ml_push_stored(L, loop, ML_HOOKS);
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

/* libuv aborts if a descriptor of its own lands on 0 to 2. Each filler is opened the wrong way
 * round, so using it still fails as the closed descriptor did. */
static void fill_closed_standard_descriptors(void) {
  for (int fd = 0; fd <= 2; fd++)
    if (fcntl(fd, F_GETFD) < 0) (void)open("/dev/null", fd == 0 ? O_WRONLY : O_RDONLY);
}

static int start_libuv(ml_loop *loop) {
  fill_closed_standard_descriptors();
  int status = uv_loop_init(&loop->uv);
  if (status < 0) return status;
  loop->uv.data = loop;
  status = uv_async_init(&loop->uv, &loop->wake, NULL);
  if (status < 0) {
    uv_loop_close(&loop->uv);
    return status;
  }
  uv_unref((uv_handle_t *)&loop->wake);
  return uv_timer_init(&loop->uv, &loop->alarm);
}

static int loop_gc(lua_State *L) {
  ml_loop *loop = ml_loop_upvalue(L);
  if (loop->closed) return 0;
  /* A host that only ticks has no run whose end would report these. */
  lua_pushcfunction(L, ml_report_all_unseen);
  lua_pcall(L, 0, 0, 0);
  loop->closed = true;
  loop->current = NULL;
  loop->active = loop->resuming = NULL;
  ml_interrupt_release_all(loop);
  while (!ml_list_is_empty(&loop->resources)) {
    ml_resource *resource = ML_CONTAINER(loop->resources.next, ml_resource, link);
    resource->destroy(resource);
  }
  uv_close((uv_handle_t *)&loop->alarm, NULL);
  uv_close((uv_handle_t *)&loop->wake, NULL);
  while (uv_run(&loop->uv, UV_RUN_DEFAULT) != 0) continue;
  uv_loop_close(&loop->uv);
  ml_heap_free(loop, &loop->schedule.heap);
  ml_scopes_free(loop);
  return 0;
}

/* Gives the loop on top of the stack its store. May raise a memory error. */
static void make_store(lua_State *L, ml_loop *loop) {
  loop->store = lua_newthread(L);
  lua_setiuservalue(L, -2, 1);
  if (!lua_checkstack(loop->store, ML_STORE_SIZE + LUA_MINSTACK)) ml_raise_no_memory(L);
  lua_settop(loop->store, ML_STORE_SIZE);
  for (ml_stored which = ML_ANCHORS; which <= ML_ERROR_METATABLE; which++) {
    lua_newtable(L);
    if (which >= ML_NAMES && which <= ML_NESTED) {
      lua_newtable(L);
      lua_pushliteral(L, "k");
      lua_setfield(L, -2, "__mode");
      lua_setmetatable(L, -2);
    }
    ml_set_stored(L, loop, which);
  }
}

ml_loop *ml_loop_new(lua_State *L) {
  ml_loop *loop = lua_newuserdatauv(L, sizeof *loop, 1);
  memset(loop, 0, sizeof *loop);
  loop->type = &ml_loop_type;
  loop->closed = true; /* until there is something to close */
  loop->allocate = lua_getallocf(L, &loop->allocator_data);
  loop->time_offset = -ml_real_time();
  ml_list_init(&loop->after_step);
  ml_list_init(&loop->at_run_end);
  ml_list_init(&loop->resources);
  ml_entry_init(&loop->turn_end, ML_ENTRY_TURN_END);
  make_store(L, loop);
  ml_ready_init(L, loop);

  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &loop_key);
  static const luaL_Reg metamethods[] = {{"__gc", loop_gc}, {NULL, NULL}};
  ml_define_type(L, &ml_loop_type, NULL, metamethods);
  ml_set_type(L, &ml_loop_type);

  int status = start_libuv(loop);
  if (status < 0) luaL_error(L, "cannot start the event loop: %s", uv_strerror(status));
  loop->closed = false;
  return loop;
}

static int loop_call_soon(lua_State *L) {
  ml_loop *loop = ml_loop_self(L);
  ml_check_callable(L, 2);
  ml_ready_add_callback(L, loop, lua_gettop(L) - 1);
  return 0;
}

static int get_running_loop(lua_State *L) {
  ml_loop *loop = ml_loop_of(L);
  if (!loop->turning && !loop->current)
    ml_misuse(L, "no loop is running: call this from a task or callback, or use get_loop()");
  ml_push_methods(L, &ml_loop_type);
  return 1;
}

/* set_hooks(table). The caller's folder tells moonloop's own frames from the user's. */
static int set_hooks(lua_State *L) {
  ml_loop *loop = ml_loop_of(L);
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_Debug caller;
  if (lua_getstack(L, 1, &caller) && lua_getinfo(L, "S", &caller)) {
    const char *slash = strrchr(caller.source, '/');
    if (slash) {
      lua_pushlstring(L, caller.source, (size_t)(slash + 1 - caller.source));
      ml_set_stored(L, loop, ML_OWN_SOURCE);
    }
  }
  lua_pushvalue(L, 1);
  ml_set_stored(L, loop, ML_HOOKS);
  return 0;
}

void ml_open_loop(lua_State *L) {
  static const luaL_Reg methods[] = {{"call_soon", loop_call_soon}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"get_running_loop", get_running_loop}, {"set_hooks", set_hooks}, {NULL, NULL}};
  ml_add_methods(L, &ml_loop_type, methods);
  ml_add_functions(L, functions);
  ml_push_methods(L, &ml_loop_type);
  ml_loop_find(L)->face = lua_topointer(L, -1);
  lua_createtable(L, 0, 1);
  lua_pushstring(L, ml_loop_type.name);
  lua_setfield(L, -2, "__name");
  lua_setmetatable(L, -2);
  lua_setfield(L, -2, "loop");
}

/* ml.Local. Its user value is its default. */
#include "core/context.h"

#include "core/core.h"

static const ml_type local_type = {"Local", sizeof(const ml_type *)};

static int new_local(lua_State *L) {
  lua_settop(L, 1);
  ml_new_object(L, &local_type, 1);
  lua_insert(L, 1);
  lua_setiuservalue(L, 1, 1);
  return 1;
}

static int local_get(lua_State *L) {
  ml_loop *loop = ml_loop_of(L);
  ml_check_object(L, 1, &local_type);
  if (ml_has_context(loop)) {
    ml_push_stored_at(L, loop, ML_CONTEXTS, ml_context_slot(loop));
    lua_pushvalue(L, 1);
    if (lua_rawget(L, -2) != LUA_TNIL) return 1;
  }
  lua_getiuservalue(L, 1, 1);
  return 1;
}

/* Copies the fields of the table at `from` to the one at `to`. May raise a memory error. */
static void copy_fields(lua_State *L, int from, int to) {
  for (lua_pushnil(L); lua_next(L, from);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, to);
  }
}

static int local_set(lua_State *L) {
  enum { LOCAL = 1, VALUE, NEW_CONTEXT, OLD_CONTEXT };
  ml_loop *loop = ml_loop_of(L);
  ml_check_object(L, LOCAL, &local_type);
  lua_settop(L, VALUE);
  lua_createtable(L, 0, 1);
  ml_push_stored(L, loop, ML_WEAK_KEYS);
  lua_setmetatable(L, NEW_CONTEXT);
  int slot = ml_context_slot(loop);
  if (ml_has_context(loop)) {
    ml_push_stored_at(L, loop, ML_CONTEXTS, slot);
    copy_fields(L, OLD_CONTEXT, NEW_CONTEXT);
    lua_pop(L, 1);
  }
  lua_pushvalue(L, LOCAL);
  lua_pushvalue(L, VALUE);
  lua_rawset(L, NEW_CONTEXT);
  ml_set_stored_at(L, loop, ML_CONTEXTS, slot);
  if (slot)
    loop->current->has_context = true;
  else
    loop->has_root_context = true;
  return 0;
}

void ml_open_context(lua_State *L) {
  static const luaL_Reg methods[] = {{"get", local_get}, {"set", local_set}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"Local", new_local}, {NULL, NULL}};
  ml_define_type(L, &local_type, methods, NULL);
  ml_add_functions(L, functions);
}

/* The Lua modules, compiled into the command and the static library. */
#include <lauxlib.h>

#include "host/module.h"

typedef struct {
  const char *name;
  const unsigned char *bytecode;
  size_t size;
} builtin;

/* Defines BUILTINS. The build writes it with tools/embed.lua. */
#include "builtins.inc"

static int load_builtin(lua_State *L) {
  const builtin *module = lua_touserdata(L, lua_upvalueindex(1));
  if (luaL_loadbufferx(L, (const char *)module->bytecode, module->size, module->name, "b") !=
      LUA_OK)
    return lua_error(L);
  lua_pushstring(L, module->name);
  lua_call(L, 1, 1);
  return 1;
}

void ml_preload_modules(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, luaopen_moonloop_core);
  lua_setfield(L, -2, "moonloop.core");
  for (size_t i = 0; i < sizeof BUILTINS / sizeof *BUILTINS; i++) {
    lua_pushlightuserdata(L, (void *)&BUILTINS[i]);
    lua_pushcclosure(L, load_builtin, 1);
    lua_setfield(L, -2, BUILTINS[i].name);
  }
  lua_pop(L, 1);
}

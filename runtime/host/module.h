#ifndef ML_MODULE_H
#define ML_MODULE_H

#include <lua.h>

/* require "moonloop.core" */
__attribute__((visibility("default"))) int luaopen_moonloop_core(lua_State *L);

/* Puts the C module and the built-in Lua modules in package.preload. May raise a memory error. */
void ml_preload_modules(lua_State *L);

#endif

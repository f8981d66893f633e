#ifndef ML_MODULE_H
#define ML_MODULE_H

#include "include/moonloop.h"

/* require "moonloop.core" */
MOONLOOP_API int luaopen_moonloop_core(lua_State *L);

/* Gives the state a loop, unless it has one. Raises if memory or descriptors run out. */
void ml_ensure_loop(lua_State *L, const moonloop_options *host);

#endif

/* Where the user's code is. C functions and moonloop's own Lua files are left out. */
#ifndef ML_TRACEBACK_H
#define ML_TRACEBACK_H

#include <lua.h>

/* Pushes on `L` the "file:line: " of `thread`, or "". May raise a memory error. */
void ml_push_position(lua_State *L, lua_State *thread);

/* Pushes on `L` a "\n\tfile:line: in function" for each frame of `thread`, innermost first.
 * May raise a memory error. */
void ml_push_frames(lua_State *L, lua_State *thread);

#endif

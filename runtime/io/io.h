/* Each of these adds its file's part to the module table on top of the stack. */
#ifndef ML_IO_H
#define ML_IO_H

#include <lua.h>

void ml_open_handle(lua_State *L);
void ml_open_watcher(lua_State *L);

#endif

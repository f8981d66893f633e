/* Keeps Lua values alive while C points at them, and finds them again by slot number.
 * Free slots chain through the table itself, so releasing one never allocates. */
#ifndef ML_ANCHORS_H
#define ML_ANCHORS_H

#include <lua.h>

typedef struct {
  int first_free, size;
} ml_anchors;

static inline int ml_anchors_next(const ml_anchors *anchors) {
  return anchors->first_free ? anchors->first_free : anchors->size + 1;
}

/* Pops a value into the table at the absolute index `table`, and returns its slot, never 0. May
 * raise a memory error, but runs no finalizer. */
static inline int ml_anchors_add(lua_State *L, ml_anchors *anchors, int table) {
  int slot = anchors->first_free;
  if (slot == 0) {
    lua_rawseti(L, table, anchors->size + 1);
    return ++anchors->size;
  }
  lua_rawgeti(L, table, slot);
  anchors->first_free = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  lua_rawseti(L, table, slot);
  return slot;
}

/* `table` is an absolute index. Never raises. */
static inline void ml_anchors_remove(lua_State *L, ml_anchors *anchors, int table, int slot) {
  lua_pushinteger(L, anchors->first_free);
  lua_rawseti(L, table, slot);
  anchors->first_free = slot;
}

#endif

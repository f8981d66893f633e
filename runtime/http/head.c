/* Splits a response's head, as a transfer gives it. */
#include <lauxlib.h>
#include <stdlib.h>
#include <string.h>

#include "http/transfer.h"

enum { HEAD = 1, VERSION, STATUS, HEADERS, REPEATED, NAME, VALUE };
enum { USUAL_HEADERS = 8 };

static bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }

static const char *end_of_line(const char *line, const char *end) {
  const char *newline = memchr(line, '\n', (size_t)(end - line));
  return newline ? newline : end;
}

/* These two push a string, and may raise a memory error. */

static void push_lower_case(lua_State *L, const char *start, const char *end) {
  luaL_Buffer buffer;
  size_t length = (size_t)(end - start);
  char *lower = luaL_buffinitsize(L, &buffer, length);
  for (size_t i = 0; i < length; i++)
    lower[i] = (char)(start[i] >= 'A' && start[i] <= 'Z' ? start[i] - 'A' + 'a' : start[i]);
  luaL_pushresultsize(&buffer, length);
}

static void push_trimmed(lua_State *L, const char *start, const char *end) {
  while (start < end && is_blank(*start)) start++;
  while (start < end && is_blank(end[-1])) end--;
  lua_pushlstring(L, start, (size_t)(end - start));
}

/* Pops the name and the value, and files them. May raise a memory error. */
static void add_header(lua_State *L) {
  lua_pushvalue(L, NAME);
  bool is_first = lua_rawget(L, HEADERS) == LUA_TNIL;
  lua_pop(L, 1);
  if (is_first) {
    lua_rawset(L, HEADERS);
    return;
  }
  if (lua_isnil(L, REPEATED)) {
    lua_newtable(L);
    lua_replace(L, REPEATED);
  }
  luaL_getsubtable(L, REPEATED, lua_tostring(L, NAME));
  lua_insert(L, VALUE);
  lua_rawseti(L, VALUE, (lua_Integer)lua_rawlen(L, VALUE) + 1);
  lua_settop(L, REPEATED);
}

int ml_split_head(lua_State *L) {
  size_t size;
  const char *line = luaL_checklstring(L, HEAD, &size), *end = line + size;
  lua_settop(L, HEAD);
  const char *version = line + strcspn(line, "/\n");
  if (*version == '/') version++;
  size_t length = strcspn(version, " \n");
  lua_pushlstring(L, version, length);
  lua_pushinteger(L, version[length] == ' ' ? strtol(version + length, NULL, 10) : 0);
  lua_createtable(L, 0, USUAL_HEADERS);
  lua_pushnil(L);
  for (const char *stop = end_of_line(line, end); stop < end;) {
    line = stop + 1;
    stop = end_of_line(line, end);
    const char *colon = memchr(line, ':', (size_t)(stop - line));
    if (!colon || colon == line) continue;
    push_lower_case(L, line, colon);
    push_trimmed(L, colon + 1, stop);
    add_header(L);
  }
  return REPEATED - HEAD;
}

#include "io/status.h"

#include <string.h>

#include "core/loop.h"

enum { CODE_SIZE = 48, REASON_SIZE = 128 };

static void name_status(int status, char code[CODE_SIZE]) {
  if (status == -EDQUOT) /* libuv has no name for it */
    (void)snprintf(code, CODE_SIZE, "EDQUOT");
  else
    uv_err_name_r(status, code, CODE_SIZE);
}

void ml_describe_status(char *text, size_t size, const char *subject, int status) {
  char code[CODE_SIZE], reason[REASON_SIZE];
  name_status(status, code);
  uv_strerror_r(status, reason, sizeof reason);
  if (status == -EDQUOT) (void)snprintf(reason, sizeof reason, "disk quota exceeded");
  int room = (int)size - CODE_SIZE - REASON_SIZE;
  (void)snprintf(text, size, "%.*s: %s (%s)", room, subject, reason, code);
}

int ml_push_status(lua_State *L, const char *subject, int status) {
  char message[ML_MESSAGE_SIZE], code[CODE_SIZE];
  ml_describe_status(message, sizeof message, subject, status);
  name_status(status, code);
  lua_pushnil(L);
  lua_pushstring(L, message);
  lua_pushstring(L, code);
  return 3;
}

const char *ml_check_text(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TSTRING) ml_raise_type(L, index, "string");
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  if (strlen(text) != length) ml_raise_argument(L, index, "it contains a NUL byte");
  return text;
}

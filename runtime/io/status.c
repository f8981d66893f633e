#include "io/status.h"

#include <string.h>

#include "core/loop.h"

enum { CODE_SIZE = 48 };

typedef struct {
  int status;
  char code[CODE_SIZE], reason[ML_REASON_SIZE];
} wording;

static wording word(int status) {
  static const wording UNKNOWN_TO_LIBUV[] = {
      {-EDQUOT, "EDQUOT", "disk quota exceeded"},
      {ML_ETRUNCATED, "ETRUNCATED", "the connection was cut before the end of TLS"},
      {ML_ECERTIFICATE, "ECERTIFICATE", "the peer's certificate was refused"}};
  for (size_t i = 0; i < sizeof UNKNOWN_TO_LIBUV / sizeof *UNKNOWN_TO_LIBUV; i++)
    if (UNKNOWN_TO_LIBUV[i].status == status) return UNKNOWN_TO_LIBUV[i];
  wording words = {.status = status};
  uv_err_name_r(status, words.code, sizeof words.code);
  uv_strerror_r(status, words.reason, sizeof words.reason);
  return words;
}

static void describe(char *text, size_t size, const char *subject, const wording *words) {
  int room = (int)(size - sizeof ":  ()") - CODE_SIZE - ML_REASON_SIZE;
  (void)snprintf(text, size, "%.*s: %s (%s)", room, subject, words->reason, words->code);
}

void ml_describe_status(char *text, size_t size, const char *subject, int status) {
  wording words = word(status);
  describe(text, size, subject, &words);
}

int ml_push_explained_status(lua_State *L, const char *subject, const char *reason, int status) {
  wording words = word(status);
  if (*reason) (void)snprintf(words.reason, sizeof words.reason, "%s", reason);
  char message[ML_MESSAGE_SIZE];
  describe(message, sizeof message, subject, &words);
  lua_pushnil(L);
  lua_pushstring(L, message);
  lua_pushstring(L, words.code);
  return 3;
}

int ml_push_status(lua_State *L, const char *subject, int status) {
  return ml_push_explained_status(L, subject, "", status);
}

const char *ml_check_text(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TSTRING) ml_raise_type(L, index, "string");
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  if (strlen(text) != length) ml_raise_argument(L, index, "it contains a NUL byte");
  return text;
}

/* A host that has a libuv loop already, and lends it. The script gets a Future as its argument,
 * which a timer of the host's settles.
 *
 *   uv_host examples/embed/errands.lua */
#include <lauxlib.h>
#include <lualib.h>
#include <moonloop.h>
#include <uv.h>

/* Where the host keeps them on the stack. */
enum { GREETING = 1, SCRIPT };

static void greet(uv_timer_t *timer) {
  lua_State *L = timer->data;
  if (moonloop_state(L, GREETING) == MOONLOOP_PENDING) {
    lua_pushliteral(L, "hello from the host");
    moonloop_set_result(L, GREETING, 1);
  }
  uv_close((uv_handle_t *)timer, NULL);
}

int main(int argc, char **argv) {
  uv_loop_t uv;
  if (uv_loop_init(&uv) < 0) return 1;
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  if (!moonloop_open(L, &(moonloop_options){.size = sizeof(moonloop_options), .uv = &uv})) return 1;

  moonloop_new_future(L);
  uv_timer_t timer = {.data = L};
  uv_timer_init(&uv, &timer);
  uv_timer_start(&timer, greet, 10, 0);

  if (luaL_loadfile(L, argc > 1 ? argv[1] : NULL) == LUA_OK) {
    lua_pushvalue(L, GREETING);
    moonloop_create_task(L, 1);
  } else {
    (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
  }
  uv_run(&uv, UV_RUN_DEFAULT);

  int succeeded = moonloop_state(L, SCRIPT) == MOONLOOP_SUCCEEDED;
  lua_close(L);
  uv_run(&uv, UV_RUN_DEFAULT); /* lets moonloop's handles close */
  return uv_loop_close(&uv) < 0 || !succeeded;
}

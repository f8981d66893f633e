#include "core/host_call.h"

#include "core/poll.h"
#include "core/turn.h"

/* Pops `count` arguments that are on the main thread. */
static bool call_for_host(ml_loop *loop, lua_CFunction function, int count) {
  lua_State *L = loop->main_thread;
  lua_pushcfunction(L, function);
  lua_insert(L, -count - 1);
  if (lua_pcall(L, count, 0, 0) == LUA_OK) return true;
  ml_log_error(L, &loop->host, "the loop could not go on");
  return false;
}

static bool main_thread_is_usable(ml_loop *loop) {
  static const char PROBLEM[] = "the loop could not go on: Lua's main thread cannot be called";
  if (lua_status(loop->main_thread) == LUA_OK && lua_checkstack(loop->main_thread, 4)) return true;
  ml_log(&loop->host, PROBLEM, sizeof PROBLEM - 1);
  return false;
}

bool ml_call_for_host(ml_loop *loop, lua_CFunction function) {
  return main_thread_is_usable(loop) && call_for_host(loop, function, 0);
}

static int protected_tick(lua_State *L) {
  ml_tick(L, ml_loop_require(L), lua_tonumber(L, 1), lua_toboolean(L, 2));
  return 0;
}

int ml_tick_for_host(ml_loop *loop, double budget, bool is_from_libuv) {
  if (!main_thread_is_usable(loop)) return -1;
  lua_pushnumber(loop->main_thread, budget);
  lua_pushboolean(loop->main_thread, is_from_libuv);
  if (!call_for_host(loop, protected_tick, 2)) return -1;
  /* A host that is woken rather than asking for the timeout must hear of what the turn left. */
  if (loop->host.wake && !is_from_libuv && !ml_is_idle(loop)) ml_rouse(&loop->ready);
  return ml_has_work(loop);
}

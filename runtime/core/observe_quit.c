/* SIGQUIT, for the command. The answer comes from the hook if Lua code is busy, and otherwise from
 * the next turn. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "core/observe.h"

static struct {
  _Atomic(ml_observer *) owner;
  pthread_t thread;
  struct sigaction previous;
} process;

static void on_signal(int number) {
  ml_observer *observer = process.owner;
  if (!observer) return;
  int saved = errno;
  if (pthread_equal(pthread_self(), process.thread)) {
    observer->wants_dump = true;
    observer->loop->ready.is_observed = true;
    ml_hook_running_threads(observer, true);
    uv_async_send(&observer->loop->wake);
  } else {
    pthread_kill(process.thread, number); /* lua_sethook is safe only on Lua's own thread */
  }
  errno = saved;
}

void ml_answer_quit(lua_State *L, ml_observer *observer) {
  observer->wants_dump = false;
  ml_push_observer_value(L, ML_ON_QUIT);
  if (lua_pcall(L, 0, 0, 0) != LUA_OK) ml_log_error(L, &observer->loop->host, "the dump failed");
}

/* set_on_quit(fn). Also over an ignored signal, which is how a shell starts a background job. */
int ml_set_on_quit(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  ml_observer *observer = ml_push_observer(L, ml_loop_of(L));
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, ML_ON_QUIT);
  if (process.owner) return 0;
  process.thread = pthread_self();
  process.owner = observer;
  struct sigaction ours = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigaction(SIGQUIT, &ours, &process.previous);
  return 0;
}

void ml_release_quit(ml_observer *observer) {
  if (process.owner != observer) return;
  process.owner = NULL;
  struct sigaction present;
  sigaction(SIGQUIT, NULL, &present);
  if (present.sa_handler == on_signal) sigaction(SIGQUIT, &process.previous, NULL);
}

/* Watching signals. libuv leaves the default action behind when its last watcher stops, so the
 * handler that it displaced is kept here and put back. */
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "core/interrupt.h"
#include "io/io.h"
#include "io/line.h"
#include "io/signal.h"
#include "io/status.h"

/* Past the backlog a signal is kept only if none like it is, so a flood cannot hide another. */
enum { SIGNAL_LIMIT = 32, BACKLOG = 64 };

typedef struct {
  ml_handle handle;
  ml_line line;
  uv_async_t presence; /* never sent: it keeps the loop alive for all the watchers */
  ml_signal_watcher watchers[SIGNAL_LIMIT]; /* by number */
  uint8_t arrived[BACKLOG + SIGNAL_LIMIT];
  size_t arrived_count;
} watch;

/* Shared by every Lua state, as the handlers are. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  ml_link watchers;
  struct sigaction displaced;
} signals[SIGNAL_LIMIT];

/* Also holds the signal back, since it would meet the default action between two handlers. */
static void begin_change(int number, sigset_t *mask) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_BLOCK, &only, mask);
  pthread_mutex_lock(&lock);
  if (!signals[number].watchers.next) ml_list_init(&signals[number].watchers);
}

static void end_change(int number, const sigset_t *mask) {
  ml_interrupt_set_watched(number, !ml_list_is_empty(&signals[number].watchers));
  pthread_mutex_unlock(&lock);
  pthread_sigmask(SIG_SETMASK, mask, NULL);
}

static struct sigaction action_of(int number) {
  struct sigaction action;
  sigaction(number, NULL, &action);
  return action;
}

int ml_signal_start(ml_signal_watcher *watcher, int number, uv_signal_cb callback) {
  sigset_t mask;
  begin_change(number, &mask);
  ml_interrupt_set_watched(number, true);
  struct sigaction before = action_of(number);
  int status = uv_signal_start(&watcher->uv, callback, number);
  /* With no change libuv was watching already. The default may be only what it has just left. */
  if (before.sa_handler != SIG_DFL && action_of(number).sa_handler != before.sa_handler)
    signals[number].displaced = before;
  ml_list_append(&signals[number].watchers, &watcher->link);
  end_change(number, &mask);
  return status;
}

void ml_signal_stop(ml_signal_watcher *watcher, int number) {
  sigset_t mask;
  begin_change(number, &mask);
  ml_unlink(&watcher->link);
  uv_signal_stop(&watcher->uv);
  if (signals[number].displaced.sa_handler != SIG_DFL && action_of(number).sa_handler == SIG_DFL) {
    sigaction(number, &signals[number].displaced, NULL);
    signals[number].displaced = (struct sigaction){.sa_handler = SIG_DFL};
  }
  end_change(number, &mask);
}

static void on_signal(uv_signal_t *uv, int number) {
  watch *self = uv->data;
  if (self->arrived_count >= BACKLOG && memchr(self->arrived, number, self->arrived_count)) return;
  self->arrived[self->arrived_count++] = (uint8_t)number;
  ml_line_wake_one(&self->line);
}

static int start_watcher(watch *self, int number) {
  ml_loop *loop = self->handle.loop;
  ml_signal_watcher *watcher = &self->watchers[number];
  if (watcher->uv.data) return 0;
  int status = uv_signal_init(loop->libuv, &watcher->uv);
  if (status < 0) return status;
  watcher->uv.data = self;
  uv_unref((uv_handle_t *)&watcher->uv);
  return ml_signal_start(watcher, number, on_signal);
}

static void on_watcher_closed(uv_handle_t *uv) { ml_handle_drop(uv->data); }

static void stop_watcher(watch *self, int number) {
  ml_signal_stop(&self->watchers[number], number);
  ml_handle_hold(&self->handle);
  uv_close((uv_handle_t *)&self->watchers[number].uv, on_watcher_closed);
}

static void on_close(ml_handle *handle) {
  watch *self = (watch *)handle;
  for (int number = 1; number < SIGNAL_LIMIT; number++)
    if (self->watchers[number].uv.data) stop_watcher(self, number);
  ml_line_wake_all(&self->line);
}

static const ml_type watch_type = {"SignalWatch", sizeof(ml_box)};
static const ml_handle_kind watch_kind = {
    .type = &watch_type, .size = sizeof(watch), .on_close = on_close};

#define NAMED(signal) [signal] = #signal
static const char *const NAMES[SIGNAL_LIMIT] = {
    NAMED(SIGHUP),  NAMED(SIGINT),    NAMED(SIGQUIT), NAMED(SIGILL),   NAMED(SIGTRAP),
    NAMED(SIGABRT), NAMED(SIGBUS),    NAMED(SIGFPE),  NAMED(SIGKILL),  NAMED(SIGUSR1),
    NAMED(SIGSEGV), NAMED(SIGUSR2),   NAMED(SIGPIPE), NAMED(SIGALRM),  NAMED(SIGTERM),
    NAMED(SIGCHLD), NAMED(SIGCONT),   NAMED(SIGSTOP), NAMED(SIGTSTP),  NAMED(SIGTTIN),
    NAMED(SIGTTOU), NAMED(SIGURG),    NAMED(SIGXCPU), NAMED(SIGXFSZ),  NAMED(SIGPROF),
    NAMED(SIGSYS),  NAMED(SIGVTALRM), NAMED(SIGIO),   NAMED(SIGWINCH),
#ifdef SIGPWR
    NAMED(SIGPWR),
#endif
};

/* watch_signals(number, ...) */
static int watch_signals(lua_State *L) {
  int count = lua_gettop(L);
  ml_check_integer(L, 1, 1, SIGNAL_LIMIT - 1);
  for (int i = 2; i <= count; i++) ml_check_integer(L, i, 1, SIGNAL_LIMIT - 1);
  watch *self = ml_handle_new(L, ml_loop_of(L), &watch_kind, 0);
  ml_line_init(&self->line, &self->handle);
  int status = uv_async_init(self->handle.loop->libuv, &self->presence, NULL);
  if (status == 0) ml_handle_opened(&self->handle, &self->presence);
  for (int i = 1; i <= count && status == 0; i++)
    status = start_watcher(self, (int)lua_tointeger(L, i));
  if (status < 0) {
    ml_handle_close(&self->handle);
    return ml_push_status(L, "signal watch", status);
  }
  return 1;
}

static int resume_wait(lua_State *L, ml_loop *loop, ml_task *task);

static const ml_wait_kind signal_wait = {
    .what = "a signal", .resume = resume_wait, .undo = ml_line_undo};

static int take_signal(lua_State *L, watch *self) {
  const char *name = NAMES[self->arrived[0]];
  memmove(self->arrived, self->arrived + 1, --self->arrived_count);
  if (self->arrived_count > 0) ml_line_wake_one(&self->line);
  lua_pushstring(L, name); /* last, since it may run finalizers */
  return 1;
}

static int resume_wait(lua_State *L, ml_loop *loop, ml_task *task) {
  (void)loop;
  watch *self = ml_line_arrive(task);
  if (!ml_handle_is_open(&self->handle)) return ml_push_status(L, "signal watch", UV_ECANCELED);
  return take_signal(L, self);
}

static int watch_wait(lua_State *L) {
  watch *self = ml_check_handle(L, 1, &watch_type);
  ml_loop *loop = self->handle.loop;
  ml_task *task = ml_wait_check(L, loop);
  if (!ml_handle_is_open(&self->handle)) return ml_push_status(L, "signal watch", UV_EBADF);
  if (self->arrived_count > 0 && !ml_line_is_taken(&self->line)) return take_signal(L, self);
  ml_line_join(L, task, &self->line, &signal_wait, 1);
  return ml_wait(L, loop, task);
}

void ml_open_signal(lua_State *L) {
  static const luaL_Reg methods[] = {{"wait", watch_wait}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"watch_signals", watch_signals}, {NULL, NULL}};
  ml_define_handle_type(L, &watch_type, methods, NULL);
  ml_add_functions(L, functions);
  ml_push_methods(L, &watch_type);
  lua_setfield(L, -2, "signal_watch_methods");
  lua_createtable(L, SIGNAL_LIMIT, 0);
  for (int number = 1; number < SIGNAL_LIMIT; number++) {
    lua_pushstring(L, NAMES[number]);
    lua_rawseti(L, -2, number);
  }
  lua_setfield(L, -2, "signal_names");
}

/* Not libuv's watchers: those need a poll to be noticed, which a busy loop of tasks never makes. */
#include "core/interrupt.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

#include "core/core.h"
#include "core/scope.h"
#include "core/wait.h"

enum { SIGNAL_COUNT = 2 };
static const int SIGNALS[SIGNAL_COUNT] = {SIGINT, SIGTERM};

/* Signals are process-wide, so one loop at a time has them. */
static struct {
  _Atomic(ml_loop *) owner;
  atomic_int received, handlers_running;
  pthread_mutex_t lock; /* for the rest, which a watch on any thread can change */
  bool is_held, watched[SIGNAL_COUNT], installed[SIGNAL_COUNT];
  struct sigaction previous[SIGNAL_COUNT];
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* For the REPL, which only the command's main thread runs. */
static struct {
  void (*before_death)(void);
  atomic_bool is_interactive;
  double spinning_since; /* processor time, or 0 */
  bool has_raised;
} repl;

void ml_interrupt_before_death(void (*callback)(void)) { repl.before_death = callback; }

static bool is_for_repl(int number) { return number == SIGINT && repl.is_interactive; }

/* A hook on the code that Ctrl-C found running in the REPL. Code that is about to wait anyway is
 * left alone, so it is timed, on a clock that stands still while the process is not scheduled. */
static void stop_spinning(lua_State *L, lua_Debug *event) {
  static const double RAISE_ONCE_SECONDS = 0.05, RAISE_ALWAYS_SECONDS = 0.25;
  (void)event;
  ml_loop *loop = ml_loop_find(L);
  if (!is_for_repl(loop->interrupt) || loop->current == loop->root) {
    lua_sethook(L, NULL, 0, 0);
    return;
  }
  struct timespec clock;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &clock);
  double now = (double)clock.tv_sec + (double)clock.tv_nsec * 1e-9;
  if (repl.spinning_since == 0) repl.spinning_since = now;
  /* The first raise lets cleanup run. The later ones get past any pcall. */
  double allowed = repl.has_raised ? RAISE_ALWAYS_SECONDS : RAISE_ONCE_SECONDS;
  if (now - repl.spinning_since < allowed) return;
  if (repl.has_raised) lua_sethook(L, stop_spinning, LUA_MASKCOUNT, 1);
  repl.has_raised = true;
  if (!loop->current) ml_misuse(L, "interrupted");
  ml_cancel_task(loop, loop->current);
  ml_push_cancellation(L, loop, loop->current);
  ml_raise(L);
}

static void watch_for_spinning(const ml_loop *loop) {
  enum { INSTRUCTIONS_PER_LOOK = 100 };
  lua_State *running = loop->active ? loop->active : loop->main_thread;
  if (lua_gethookmask(running) == LUA_MASKRET) return; /* it is about to raise: see step.c */
  repl.spinning_since = 0;
  repl.has_raised = false;
  lua_sethook(running, stop_spinning, LUA_MASKCOUNT, INSTRUCTIONS_PER_LOOK);
}

static void die_by(int number) {
  if (repl.before_death) repl.before_death();
  (void)signal(number, SIG_DFL);
  (void)raise(number);
}

static void on_signal(int number) {
  int saved = errno, none = 0;
  process.handlers_running++;
  ml_loop *loop = process.owner;
  if (!loop || !atomic_compare_exchange_strong(&process.received, &none, number)) {
    die_by(number);
  } else {
    loop->interrupt = number;
    if (is_for_repl(number)) watch_for_spinning(loop);
    uv_async_send(&loop->wake);
  }
  process.handlers_running--;
  errno = saved;
}

/* Installs and restores handlers to match a change of one of the process's flags. */
static void set_and_update(bool *flag, bool value) {
  pthread_mutex_lock(&process.lock);
  *flag = value;
  for (int i = 0; i < SIGNAL_COUNT; i++) {
    bool wanted = process.is_held && !process.watched[i];
    if (wanted == process.installed[i]) continue;
    if (wanted) {
      sigaction(SIGNALS[i], NULL, &process.previous[i]);
      if (process.previous[i].sa_handler == SIG_IGN) continue;
    }
    struct sigaction ours = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGNALS[i], wanted ? &ours : &process.previous[i], NULL);
    process.installed[i] = wanted;
  }
  pthread_mutex_unlock(&process.lock);
}

static void update_handlers(const ml_loop *loop) {
  if (process.owner == loop) set_and_update(&process.is_held, loop->interrupt_holds > 0);
}

static void hold(ml_loop *loop) {
  ml_loop *nobody = NULL;
  loop->interrupt_holds++;
  if (!(loop->host.flags & MOONLOOP_SIGNALS)) return;
  atomic_compare_exchange_strong(&process.owner, &nobody, loop);
  update_handlers(loop);
}

/* Returns the signal that arrived meanwhile, or 0. */
static int release(ml_loop *loop) {
  if (loop->interrupt_holds == 0) return 0;
  loop->interrupt_holds--;
  if (process.owner != loop) return 0;
  update_handlers(loop);
  int received = atomic_exchange(&process.received, 0);
  loop->interrupt = 0;
  if (loop->interrupt_holds == 0) {
    process.owner = NULL;
    while (process.handlers_running > 0) sched_yield(); /* on another thread, using this loop */
  }
  return received;
}

void ml_interrupt_release_all(ml_loop *loop) {
  while (loop->interrupt_holds > 0) release(loop);
}

void ml_interrupt_hold_for_root(ml_loop *loop) {
  loop->root_holds_interrupts = true;
  hold(loop);
}

void ml_interrupt_root(ml_loop *loop) {
  if (is_for_repl(atomic_exchange(&loop->interrupt, 0))) {
    process.received = 0;
    ml_wait_interrupt(loop, loop->root);
  } else {
    ml_cancel_task(loop, loop->root);
  }
}

void ml_interrupt_set_watched(int signal, bool watched) {
  for (int i = 0; i < SIGNAL_COUNT; i++)
    if (SIGNALS[i] == signal) set_and_update(&process.watched[i], watched);
}

void ml_interrupt_run(ml_loop *loop) {
  loop->interrupt = SIGTERM;
  uv_async_send(&loop->wake);
}

static int push_signal(lua_State *L, int number) {
  if (number == 0) return 0;
  lua_pushstring(L, number == SIGINT ? "SIGINT" : "SIGTERM");
  return 1;
}

static int hold_interrupts(lua_State *L) {
  hold(ml_loop_of(L));
  return 0;
}

/* release_interrupts(): returns the name of the signal that arrived during the hold, if one did. */
static int release_interrupts(lua_State *L) { return push_signal(L, release(ml_loop_of(L))); }

/* acknowledge_interrupt(): lets the loop turn on, and returns the name of the signal that has
 * arrived, if one has. Another still kills. */
static int acknowledge_interrupt(lua_State *L) {
  ml_loop *loop = ml_loop_of(L);
  if (process.owner != loop) {
    loop->interrupt = 0; /* from ml_interrupt_run */
    return 0;
  }
  int received = process.received;
  if (received != 0) loop->interrupt = 0;
  return push_signal(L, received);
}

/* set_interactive(on) */
static int set_interactive(lua_State *L) {
  repl.is_interactive = lua_toboolean(L, 1);
  return 0;
}

/* die_at_close(name), for the command: closing the state first ends its children and files. */
static int die_at_close(lua_State *L) {
  static const char *const names[] = {"SIGINT", "SIGTERM", NULL};
  ml_loop_of(L)->fatal_signal = SIGNALS[luaL_checkoption(L, 1, NULL, names)];
  return 0;
}

void ml_interrupt_die_if_asked(const ml_loop *loop) {
  if (loop->fatal_signal == 0) return;
  (void)fflush(NULL);
  die_by(loop->fatal_signal);
}

void ml_open_interrupt(lua_State *L) {
  static const luaL_Reg functions[] = {{"hold_interrupts", hold_interrupts},
                                       {"release_interrupts", release_interrupts},
                                       {"acknowledge_interrupt", acknowledge_interrupt},
                                       {"set_interactive", set_interactive},
                                       {"die_at_close", die_at_close},
                                       {NULL, NULL}};
  ml_add_functions(L, functions);
}

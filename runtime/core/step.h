/* Running a task's coroutine. */
#ifndef ML_STEP_H
#define ML_STEP_H

#include "core/task.h"

/* Runs the task, just taken from the ready queue, until it waits or ends. May raise a memory
 * error. */
void ml_step(lua_State *L, ml_loop *loop, ml_task *task);

/* Closes the task's coroutine, whose <close> handlers cannot wait, and fails the task with an
 * error that gives its line and `why`. Runs Lua code. */
void ml_close_by_force(lua_State *L, ml_loop *loop, ml_task *task, const char *why);

/* Pops a coroutine through which the running task was waiting, and closes it and those that it had
 * resumed. Runs Lua code. */
void ml_close_nested(lua_State *L, ml_loop *loop);

#define ML_RUNAWAY "it kept catching its cancellation and waiting again"

/* Pushes the error of a forced close. May raise a memory error. */
void ml_push_forced_error(lua_State *L, ml_loop *loop, lua_State *thread, const char *why);

/* Queues the waiting tasks whose coroutines were closed from outside. Returns whether any were. */
bool ml_wake_broken_tasks(ml_loop *loop);

/* Like lua_resume, but the yield that suspended `thread` raises the error on top of `L`'s stack,
 * which is popped. */
int ml_resume_raising(lua_State *L, ml_loop *loop, lua_State *thread, int *count);

/* Pushes on `L` the coroutines of a suspended task, outermost first, and returns their number. */
int ml_push_threads(lua_State *L, ml_loop *loop, const ml_task *task);

static inline int ml_close_thread(lua_State *thread, lua_State *from) {
#if LUA_VERSION_RELEASE_NUM >= 50406
  return lua_closethread(thread, from);
#elif LUA_VERSION_RELEASE_NUM == 50405
  return lua_resetthread(thread, from);
#else
  (void)from;
  return lua_resetthread(thread);
#endif
}

#endif

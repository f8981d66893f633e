/* SIGINT and SIGTERM during a blocking run. */
#ifndef ML_INTERRUPT_H
#define ML_INTERRUPT_H

#include "core/loop.h"

static inline bool ml_interrupt_is_pending(ml_loop *loop) {
  return atomic_load_explicit(&loop->interrupt, memory_order_relaxed) != 0;
}

/* The root's first wait installs the handlers for the rest of the script, since doing so for each
 * wait would cost system calls. */
void ml_interrupt_hold_for_root(ml_loop *loop);

/* Acts on the pending signal by cancelling the root, or in the REPL just its present wait. */
void ml_interrupt_root(ml_loop *loop);

/* Tells whether any Lua state handles the signal itself. Call it before installing such a handler,
 * and after restoring what was there. */
void ml_interrupt_set_watched(int signal, bool watched);

/* From any thread, for a loop that has no handlers: cancels its blocking run as a signal would. */
void ml_interrupt_run(ml_loop *loop);

void ml_interrupt_release_all(ml_loop *loop);

/* The callback runs, perhaps in a signal handler, before SIGINT or SIGTERM ends the process. */
void ml_interrupt_before_death(void (*callback)(void));

/* The last thing that a closing loop does. */
void ml_interrupt_die_if_asked(const ml_loop *loop);

#endif

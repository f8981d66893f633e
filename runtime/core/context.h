/* Task-local values. A task's context is a table from each ml.Local to its value. Tasks share their
 * creator's, so it is never changed, only replaced. */
#ifndef ML_CONTEXT_H
#define ML_CONTEXT_H

#include "core/task.h"

/* Callbacks and the root share slot 0, so a script sees the same under any interpreter. */
static inline int ml_context_slot(const ml_loop *loop) {
  return loop->current && loop->current != loop->root ? loop->current->slot : 0;
}

static inline bool ml_has_context(const ml_loop *loop) {
  return ml_context_slot(loop) ? loop->current->has_context : loop->has_root_context;
}

#endif

/* Watching a signal, in a way that gives the host its handler back afterwards. */
#ifndef ML_SIGNAL_H
#define ML_SIGNAL_H

#include "core/loop.h"

typedef struct {
  uv_signal_t uv; /* its owner initialises and closes it */
  ml_link link;   /* in the process's list for its signal, while it is started */
} ml_signal_watcher;

/* Returns a status. It needs stopping even after a failure. */
int ml_signal_start(ml_signal_watcher *watcher, int number, uv_signal_cb callback);
void ml_signal_stop(ml_signal_watcher *watcher, int number);

#endif

/* libuv watches SIGCHLD while there are children. These give the host its handler back after. */
#ifndef ML_SIGNAL_H
#define ML_SIGNAL_H

#include "core/loop.h"

/* uv_spawn. */
int ml_spawn_keeping_handler(ml_loop *loop, uv_process_t *process,
                             const uv_process_options_t *options);

/* After uv_close of a process. */
void ml_restore_child_handler(void);

#endif

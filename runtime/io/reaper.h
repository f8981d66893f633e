/* Learning of children's exits. It reaps only those that it is given, and SIGCHLD is watched only
 * while there are any. It keeps no run alive. */
#ifndef ML_REAPER_H
#define ML_REAPER_H

#include "core/loop.h"

typedef struct ml_reaper ml_reaper;
typedef struct ml_reaping ml_reaping;

/* Gets waitpid's status. Runs in libuv's callback, so it must not touch Lua. */
typedef void ml_on_exit(ml_reaping *reaping, int status);

struct ml_reaping {
  ml_link link;
  ml_reaper *reaper; /* NULL unless it is under way */
  ml_on_exit *on_exit;
  pid_t pid;
};

/* The loop's own, made on first use. May raise. */
ml_reaper *ml_get_reaper(lua_State *L, ml_loop *loop);

/* Comes before the child starts, so that its signal is not missed. Set `pid`, or end it, before the
 * next poll. Returns a status. */
int ml_reaping_begin(ml_reaping *reaping, ml_reaper *reaper, ml_on_exit *on_exit);

/* May be repeated. The child's exit also ends it. */
void ml_reaping_end(ml_reaping *reaping);

#endif

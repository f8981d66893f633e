/* Hints to the processor. A sleeper's memory has usually left the cache, and its step would wait
 * for each piece in turn. Asking early lets those loads overlap. None of this changes any state. */
#ifndef ML_PREFETCH_H
#define ML_PREFETCH_H

#include "core/timer.h"

static inline void ml_prefetch(const void *start, int bytes) {
  enum { CACHE_LINE = 64 };
#pragma GCC unroll 8
  for (int offset = 0; offset < bytes; offset += CACHE_LINE)
    __builtin_prefetch((const char *)start + offset);
}

/* An entry is usually a task, whose other fields follow it. */
static inline void ml_prefetch_entry(const ml_link *link) {
  ml_prefetch(link, sizeof(ml_task) - offsetof(ml_task, entry));
}

static inline void ml_prefetch_coroutine(const ml_task *task) {
  enum { STATE_BYTES = 256 };
  ml_prefetch(task->thread, STATE_BYTES);
}

/* Lua gives no address for a coroutine's frames or stack, so this reads a local. */
static inline void ml_touch_frames(const ml_task *task) {
  lua_Debug frame;
  if (lua_getstack(task->thread, 1, &frame) && lua_getlocal(task->thread, &frame, 2))
    lua_pop(task->thread, 1);
}

/* NULL unless the ready queue's link is a woken task. */
static inline const ml_task *ml_woken_task(const ml_ready *ready, const ml_link *link) {
  if (link == &ready->entries || ML_CONTAINER(link, ml_entry, link)->kind != ML_ENTRY_TASK)
    return NULL;
  const ml_task *task = ML_CONTAINER(link, ml_task, entry.link);
  return task->phase == ML_WOKEN ? task : NULL;
}

/* In a long turn, what was fetched as the timers fired has left the cache again. */
static inline void ml_prefetch_next_tasks(const ml_ready *ready) {
  const ml_link *link = ready->entries.next;
  const ml_task *next = ml_woken_task(ready, link), *after = ml_woken_task(ready, link->next);
  ml_prefetch_entry(link->next->next);
  if (after) ml_prefetch_coroutine(after);
  if (next && next->wait == &ml_sleep_wait) ml_touch_frames(next);
}

#endif

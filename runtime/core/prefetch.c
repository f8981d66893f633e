#include "core/prefetch.h"

#include "core/timer.h"

/* Lua gives no address for a coroutine's frames or stack, so this reads a local. */
void ml_touch_frames(const ml_task *task) {
  lua_Debug frame;
  if (lua_getstack(task->thread, 1, &frame) && lua_getlocal(task->thread, &frame, 2))
    lua_pop(task->thread, 1);
}

/* NULL unless the ready queue's link is a woken task. */
static const ml_task *woken_task(const ml_ready *ready, const ml_link *link) {
  if (link == &ready->entries || ML_CONTAINER(link, ml_entry, link)->kind != ML_ENTRY_TASK)
    return NULL;
  const ml_task *task = ML_CONTAINER(link, ml_task, entry.link);
  return task->phase == ML_WOKEN ? task : NULL;
}

void ml_prefetch_next_tasks(const ml_ready *ready) {
  const ml_link *link = ready->entries.next;
  const ml_task *next = woken_task(ready, link), *after = woken_task(ready, link->next);
  ml_prefetch_entry(link->next->next);
  if (after) ml_prefetch_coroutine(after);
  if (next && next->wait == &ml_sleep_wait) ml_touch_frames(next);
}

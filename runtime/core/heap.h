/* The timer heap: earliest deadline first, and equal deadlines in the order added. */
#ifndef ML_HEAP_H
#define ML_HEAP_H

#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct ml_loop ml_loop;
typedef struct ml_timer ml_timer;

/* Runs once the timer has left the heap, with its clock's table of timed calls on top of the
 * stack. It queues work: it runs no Lua code and does not raise. */
typedef void ml_fire(lua_State *L, ml_loop *loop, ml_timer *timer);

struct ml_timer {
  ml_fire *fire;
  uint32_t position; /* in the heap, from 1; 0 when stopped */
};

typedef struct {
  double when;
  uint64_t serial;
  ml_timer *timer;
} ml_deadline;

typedef struct {
  ml_deadline *deadlines;
  uint32_t count, capacity;
  uint64_t next_serial;
  bool freed;
} ml_heap;

/* Returns false when out of memory. */
bool ml_heap_add(ml_loop *loop, ml_heap *heap, ml_timer *timer, double when);

/* Harmless on a stopped timer. */
void ml_heap_remove(ml_loop *loop, ml_heap *heap, ml_timer *timer);

/* 0 for a timer that is due or stopped. */
static inline double ml_heap_seconds_left(const ml_heap *heap, const ml_timer *timer, double now) {
  double left = timer->position ? heap->deadlines[timer->position - 1].when - now : 0;
  return left > 0 ? left : 0;
}

/* Stops every timer, and refuses new ones. */
void ml_heap_free(ml_loop *loop, ml_heap *heap);

#endif

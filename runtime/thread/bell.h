/* How another thread gets a loop's attention. All the bells of a loop share one libuv handle, since
 * libuv looks at every such handle whenever one is sent. */
#ifndef ML_BELL_H
#define ML_BELL_H

#include "core/loop.h"

typedef struct ml_belfry ml_belfry;

typedef struct ml_bell {
  ml_link link;
  ml_belfry *belfry;
  void (*on_ring)(struct ml_bell *bell); /* on the loop's thread; must not touch Lua */
} ml_bell;

/* The loop's belfry, which lasts until every resource has been destroyed. May raise. */
ml_belfry *ml_belfry_of(lua_State *L, ml_loop *loop);

void ml_bell_init(ml_bell *bell, ml_belfry *belfry, void (*on_ring)(ml_bell *));

/* From any thread. Rings that have not been heard yet count as one. */
void ml_bell_ring(ml_bell *bell);

/* Before the bell is freed, once no thread can ring it. */
void ml_bell_silence(ml_bell *bell);

/* Adds 1 or -1 to the reasons for a ring to be waited for. */
void ml_bell_want(ml_bell *bell, int change);

#endif

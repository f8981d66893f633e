/* Task groups and supervisors: scopes that own tasks. A task group is also a scope of the task
 * that runs its block; a supervisor is in no task, but may be a member of another supervisor.
 * User values: the parent supervisor, and the first failure. */
#ifndef ML_GROUP_H
#define ML_GROUP_H

#include "core/scope.h"

typedef struct ml_group ml_group;

typedef struct {
  ml_link link;
  ml_group *group;
  bool is_group;
} ml_member;

typedef struct {
  ml_task task;
  ml_member member;
} ml_member_task;

struct ml_group {
  const ml_type *type;
  ml_scope scope;
  ml_link members;  /* its tasks, and the child supervisors that have members */
  ml_link joiners;  /* entries of tasks that wait for it to be empty */
  ml_member member; /* in its parent */
  ml_group *next_to_cancel;
  size_t task_count;
  size_t depth;   /* how many supervisors are above it */
  bool decided;   /* it has its outcome, so further failures go to the exception handler */
  bool cut_short; /* an outer cancellation ended one of its tasks */
  bool starved;   /* its outcome is a memory error, for which no failure could be made */
  bool ended;
};

/* The member task at `index` is done. Runs Lua code. */
void ml_group_remove(lua_State *L, ml_loop *loop, ml_member_task *child, int index);

/* Its block has been left. */
void ml_group_end(ml_loop *loop, ml_group *group);

/* Its block will never see its outcome: cancels it, and reports its failure. Runs Lua code. */
void ml_group_abandon(lua_State *L, ml_loop *loop, ml_group *group);

/* For a task in the phase ML_ENDING. Cancels its groups; if one has members, returns true, and the
 * task is queued again when that one is empty. */
bool ml_scopes_await_children(ml_loop *loop, ml_task *task);

#endif

/* Spreading a cancellation inwards: through a task's scopes up to the first shield, and through
 * each group on the way to its members. Groups wait in a queue, since they nest without limit. */
#include "core/group.h"
#include "core/wait.h"

typedef struct {
  ml_group *first, **end;
} group_queue;

static void enqueue(group_queue *queue, ml_group *group) {
  group->next_to_cancel = NULL;
  *queue->end = group;
  queue->end = &group->next_to_cancel;
}

/* Sets one of the scope's two marks. */
static void mark(group_queue *queue, ml_scope *scope, bool *which) {
  if (scope->kind == ML_SCOPE_GROUP && !ml_scope_is_cancelled(scope))
    enqueue(queue, ML_CONTAINER(scope, ml_group, scope));
  *which = true;
}

/* `origin` is NULL for the task itself. */
static void spread_inside(ml_loop *loop, group_queue *queue, ml_task *task,
                          const ml_scope *origin) {
  ml_scope *reached = task->scope;
  for (ml_scope *scope = task->scope; scope != origin; scope = scope->outer)
    if (scope->kind == ML_SCOPE_SHIELD) reached = scope->outer;
  for (ml_scope *scope = reached; scope != origin; scope = scope->outer)
    mark(queue, scope, &scope->inherited);
  if (reached != task->scope || task->cancelled) return;
  task->cancelled = true;
  ml_wait_interrupt(loop, task);
}

static void request(ml_loop *loop, group_queue *queue, ml_task *task) {
  if (task->cancel_requested) return;
  task->cancel_requested = true;
  spread_inside(loop, queue, task, NULL);
}

static void spread_to_members(ml_loop *loop, group_queue *queue) {
  for (ml_group *group = queue->first; group; group = group->next_to_cancel) {
    for (ml_link *link = group->members.next; link != &group->members; link = link->next) {
      ml_member *member = ML_CONTAINER(link, ml_member, link);
      if (member->is_group) {
        ml_scope *scope = &ML_CONTAINER(member, ml_group, member)->scope;
        mark(queue, scope, &scope->inherited);
      } else {
        request(loop, queue, &ML_CONTAINER(member, ml_member_task, member)->task);
      }
    }
  }
}

void ml_cancel_task(ml_loop *loop, ml_task *task) {
  group_queue queue = {NULL, &queue.first};
  request(loop, &queue, task);
  spread_to_members(loop, &queue);
}

void ml_cancel_scope(ml_loop *loop, ml_scope *scope) {
  if (scope->cancelled) return;
  group_queue queue = {NULL, &queue.first};
  mark(&queue, scope, &scope->cancelled);
  if (scope->task && !scope->inherited) spread_inside(loop, &queue, scope->task, scope);
  spread_to_members(loop, &queue);
}

/* Child processes. The handle is open for as long as there is something to signal: the child, or
 * what it left in its group. Ending them is libuv's work and no task's, so that it goes on where
 * nothing can wait. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/io.h"
#include "io/launch.h"
#include "io/platform.h"
#include "io/reaper.h"
#include "io/status.h"
#include "io/stream.h"

enum { FIRST_CHECK_MS = 1, SLOWEST_CHECK_MS = 64, BLOCKING_CHECK_MS = 4 };

typedef struct {
  ml_handle handle;
  ml_reaping reaping;
  uv_async_t presence; /* never sent: it keeps the loop alive while a task waits */
  uv_timer_t timer;    /* on real time, as the child is */
  ml_line waiters, closers;
  double grace, kill_at;
  uint64_t interval;
  int code, signal;
  bool has_started, leads_group, has_exited, is_ending, was_killed;
} child;

/* Returns a status. Once the child is reaped, only the members of its group keep its number from
 * being reused. So the group is probed until it is first seen empty, and never touched after that;
 * and a process that has the number shows that the group emptied between two probes. */
static int send_signal(const child *self, int number) {
  pid_t pid = self->reaping.pid;
  if (self->has_exited && (!self->leads_group || kill(pid, 0) == 0 || errno != ESRCH))
    return UV_ESRCH;
  return kill(self->leads_group ? -pid : pid, number) == 0 ? 0 : -errno;
}

/* A dead orphan stays in its group until init reaps it, which in a container may be never. */
static bool is_grace_over(const child *self) {
  if (ml_real_time() >= self->kill_at) return true;
  return self->has_exited && send_signal(self, 0) == 0 && ml_os_has_only_zombies(self->reaping.pid);
}

/* Sends KILL if that is due. Returns whether nothing is left to wait for. */
static bool advance(child *self) {
  if (self->is_ending && !self->was_killed && is_grace_over(self)) {
    self->was_killed = true;
    /* A child that has changed its user cannot be ended, so waiting for it could take for ever. */
    if (send_signal(self, SIGKILL) < 0) return true;
  }
  return self->has_exited && (self->was_killed || send_signal(self, 0) < 0);
}

static void on_check(uv_timer_t *timer) {
  child *self = timer->data;
  if (advance(self)) {
    ml_handle_close(&self->handle);
    return;
  }
  if (self->interval < SLOWEST_CHECK_MS) self->interval *= 2;
  uv_timer_start(timer, on_check, self->interval, 0);
}

static void on_child_exit(ml_reaping *reaping, int status) {
  child *self = ML_CONTAINER(reaping, child, reaping);
  self->has_exited = true;
  self->code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  self->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  self->interval = FIRST_CHECK_MS;
  ml_line_wake_all(&self->waiters);
  on_check(&self->timer);
}

static void ask_to_end(child *self) {
  if (self->is_ending) return;
  self->is_ending = true;
  self->kill_at = ml_real_time() + self->grace;
  self->handle.loop->outstanding++;
  self->handle.loop->unsent++;
  send_signal(self, SIGTERM);
  send_signal(self, SIGCONT); /* a stopped process would not see it */
}

static void begin_ending(ml_handle *handle) {
  child *self = (child *)handle;
  if (!ml_handle_is_open(handle) || self->is_ending) return;
  handle->needs_no_close = true;
  ask_to_end(self);
  self->interval = FIRST_CHECK_MS;
  uv_ref((uv_handle_t *)&self->timer);
  uv_timer_start(&self->timer, on_check, self->interval, 0);
}

/* For a Lua state that is closing. Finalizers have asked every child by now, so the graces overlap.
 */
static void end_blocking(child *self) {
  ask_to_end(self);
  for (;; uv_sleep(BLOCKING_CHECK_MS)) {
    if (!self->has_exited) self->has_exited = waitpid(self->reaping.pid, NULL, WNOHANG) != 0;
    if (advance(self)) return;
  }
}

static void on_timer_closed(uv_handle_t *timer) { ml_handle_drop(timer->data); }

static void on_close(ml_handle *handle) {
  child *self = (child *)handle;
  if (self->has_started && handle->loop->closed && !advance(self)) end_blocking(self);
  ml_reaping_end(&self->reaping);
  if (!self->has_started) return;
  handle->loop->outstanding -= self->is_ending;
  handle->loop->unsent -= self->is_ending;
  ml_line_wake_all(&self->waiters);
  ml_line_wake_all(&self->closers);
  ml_handle_hold(handle);
  uv_close((uv_handle_t *)&self->timer, on_timer_closed);
}

static const ml_type child_type = {"Process", sizeof(ml_box)};
static const ml_handle_kind child_kind = {.type = &child_type,
                                          .size = sizeof(child),
                                          .on_close = on_close,
                                          .on_unreachable = begin_ending};

/* ---- spawn(argv, environment, cwd, grace, stdin, stdout, stderr) ---- */

enum { ARGV = 1, ENVIRONMENT, CWD, GRACE, FIRST_MODE, STREAM_COUNT = ML_STANDARD_STREAMS };

typedef enum { PIPE, INHERIT, NOWHERE, AS_STDOUT } mode;
static const char *const MODES[] = {"pipe", "inherit", "null", "stdout", NULL};

/* Pushes the memory of a NULL-ended array, whose strings the list keeps alive. It has a spare
 * place before its first. May raise. */
static char **push_strings(lua_State *L, int index) {
  luaL_checktype(L, index, LUA_TTABLE);
  size_t count = lua_rawlen(L, index);
  char **strings = (char **)lua_newuserdatauv(L, (count + 2) * sizeof *strings, 0) + 1;
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, index, (lua_Integer)i + 1);
    strings[i] = (char *)ml_check_text(L, lua_gettop(L));
    lua_pop(L, 1);
  }
  strings[count] = NULL;
  return strings;
}

static int open_pipe(ml_stream *stream, bool is_input, int *theirs) {
  int ends[2];
  if (ml_os_pipe(ends) < 0) return -errno;
  int end = ends[!is_input];
  /* If the host has closed some of 0 to 2, another stream could take its place in the child. */
  *theirs = end > STDERR_FILENO ? end : fcntl(end, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (*theirs != end) close(end);
  int status = ml_stream_open(stream, ends[is_input], is_input ? ML_WRITES : ML_READS);
  return *theirs < 0 ? UV_EMFILE : status;
}

/* Few programs expect EAGAIN from a standard descriptor, and one of ours may have come so. */
static void make_blocking(int fd) {
  int flags = fcntl(fd, F_GETFL);
  if (flags >= 0 && flags & O_NONBLOCK) fcntl(fd, F_SETFL, flags & ~O_NONBLOCK);
}

static int start(child *self, ml_reaper *reaper, ml_launch *launch, const mode *modes,
                 ml_stream *const *streams) {
  int *theirs = launch->descriptors;
  int status = uv_async_init(self->handle.loop->libuv, &self->presence, NULL);
  if (status == 0) ml_handle_opened(&self->handle, &self->presence);
  for (int fd = 0; fd < STREAM_COUNT; fd++) {
    theirs[fd] = modes[fd] == INHERIT ? fd : modes[fd] == AS_STDOUT ? STDOUT_FILENO : ML_NOWHERE;
    if (modes[fd] == INHERIT) make_blocking(fd);
    if (modes[fd] == PIPE && status == 0)
      status = open_pipe(streams[fd], fd == STDIN_FILENO, &theirs[fd]);
  }
  if (modes[STDOUT_FILENO] == INHERIT) (void)fflush(stdout); /* what was written comes first */
  if (status == 0) status = ml_reaping_begin(&self->reaping, reaper, on_child_exit);
  if (status == 0) status = ml_launch_program(launch, &self->reaping.pid);
  for (int fd = 0; fd < STREAM_COUNT; fd++) {
    if (modes[fd] != PIPE) continue;
    if (theirs[fd] >= 0) close(theirs[fd]);
    if (status < 0) ml_handle_close(&streams[fd]->pollable.handle);
  }
  return status;
}

/* The status that entering the folder would give. */
static int check_folder(const char *path) {
  struct stat info;
  if (stat(path, &info) < 0) return -errno;
  if (!S_ISDIR(info.st_mode)) return UV_ENOTDIR;
  return access(path, X_OK) < 0 ? -errno : 0;
}

/* Returns the handle, a stream or nil for each of the three, and the pid. */
static int spawn(lua_State *L) {
  static const char *const labels[] = {"stdin of %s", "stdout of %s", "stderr of %s"};
  ml_loop *loop = ml_loop_of(L);
  ml_reaper *reaper = ml_get_reaper(L, loop);
  ml_launch launch = {0};
  mode modes[STREAM_COUNT];
  for (int fd = 0; fd < STREAM_COUNT; fd++)
    modes[fd] = (mode)luaL_checkoption(L, FIRST_MODE + fd, NULL, MODES);
  double grace = ml_check_seconds(L, GRACE);
  if (!lua_isnil(L, CWD)) launch.cwd = ml_check_text(L, CWD);
  char **environment = lua_isnil(L, ENVIRONMENT) ? NULL : push_strings(L, ENVIRONMENT);
  launch.argv = push_strings(L, ARGV);
  const char *program = launch.argv[0];
  if (!program) ml_raise_argument(L, ARGV, "the list is empty");

  child *self = ml_handle_new(L, loop, &child_kind, 0);
  ml_line_init(&self->waiters, &self->handle);
  ml_line_init(&self->closers, &self->handle);
  self->grace = grace;
  /* In a group of its own it could not read the terminal. */
  self->leads_group = launch.leads_session = modes[STDIN_FILENO] != INHERIT;
  ml_stream *streams[STREAM_COUNT] = {NULL};
  for (int fd = 0; fd < STREAM_COUNT; fd++) {
    const char *label = lua_pushfstring(L, labels[fd], program);
    if (modes[fd] == PIPE)
      streams[fd] = ml_stream_new(L, loop, label);
    else
      lua_pushnil(L);
    lua_remove(L, -2);
  }

  launch.environment = environment ? environment : environ;
  int status = start(self, reaper, &launch, modes, streams);
  if (status < 0) {
    ml_handle_close(&self->handle);
    int refusal = launch.cwd ? check_folder(launch.cwd) : 0;
    if (refusal == 0) return ml_push_status(L, program, status);
    return ml_push_status(L, lua_pushfstring(L, "working directory %s", launch.cwd), refusal);
  }
  self->has_started = true;
  uv_timer_init(loop->libuv, &self->timer);
  self->timer.data = self;
  uv_unref((uv_handle_t *)&self->timer);
  lua_pushinteger(L, self->reaping.pid);
  return STREAM_COUNT + 2;
}

/* ---- The methods. ---- */

static int push_exit(lua_State *L, const child *self) {
  if (!self->has_exited) return ml_push_status(L, "ending a child process", UV_EPERM);
  lua_pushinteger(L, self->code);
  lua_pushinteger(L, self->signal);
  return 2;
}

static int resume_wait(lua_State *L, ml_loop *loop, ml_task *task) {
  loop->outstanding--;
  return push_exit(L, ml_line_arrive(task));
}

static void undo_wait(ml_loop *loop, ml_task *task) {
  loop->outstanding--;
  ml_line_undo(loop, task);
}

static const ml_wait_kind exit_wait = {
    .what = "a child process to exit", .resume = resume_wait, .undo = undo_wait};

static const ml_wait_kind close_wait = {.what = "a child process to end",
                                        .resume = resume_wait,
                                        .undo = undo_wait,
                                        .outlasts = ml_always_outlasts};

static int wait_in(lua_State *L, ml_task *task, ml_line *line, const ml_wait_kind *kind) {
  ml_line_join(L, task, line, kind, 1);
  line->handle->loop->outstanding++;
  return ml_wait(L, line->handle->loop, task);
}

/* Returns the exit code and the number of the signal. */
static int child_wait(lua_State *L) {
  child *self = ml_check_handle(L, 1, &child_type);
  ml_task *task = ml_wait_check(L, self->handle.loop);
  if (self->has_exited || !ml_handle_is_open(&self->handle)) return push_exit(L, self);
  return wait_in(L, task, &self->waiters, &exit_wait);
}

static int child_close(lua_State *L) {
  child *self = ml_handle_at(L, 1, &child_type);
  if (!self || !ml_handle_is_open(&self->handle)) return 0;
  ml_loop *loop = self->handle.loop;
  begin_ending(&self->handle);
  return ml_can_wait(L, loop) ? wait_in(L, loop->current, &self->closers, &close_wait) : 0;
}

/* kill(number, name of the program) */
static int child_kill(lua_State *L) {
  const child *self = ml_check_handle(L, 1, &child_type);
  int number = (int)ml_check_integer(L, 2, 1, NSIG - 1);
  const char *program = ml_check_text(L, 3);
  int status = ml_handle_is_open(&self->handle) ? send_signal(self, number) : UV_ESRCH;
  if (status < 0) return ml_push_status(L, program, status);
  lua_pushboolean(L, true);
  return 1;
}

/* ---- What the Lua side needs besides. ---- */

static ssize_t receive_nothing(ml_stream *stream, char *bytes, size_t size) {
  (void)stream, (void)bytes, (void)size;
  return 0;
}

/* cut_pipe(stream): makes it end after what the pipe holds now, whoever still has the other end. */
static int cut_pipe(lua_State *L) {
  static const ml_transport ended = {.receive = receive_nothing};
  ml_stream *stream = ml_check_stream(L, 1);
  int held = 0;
  if (stream->is_closed || stream->transport != &ml_pipe_transport) return 0;
  if (ioctl(stream->pollable.fd, FIONREAD, &held) == 0 && held > 0) {
    ml_buffer *input = &stream->input;
    if (!ml_buffer_reserve(ml_stream_loop(stream), input, (size_t)held)) ml_raise_no_memory(L);
    ssize_t count = read(stream->pollable.fd, ml_buffer_bytes(input) + input->length, (size_t)held);
    if (count > 0) input->length += (size_t)count;
  }
  ml_stream_set_transport(stream, &ended, ML_READS);
  ml_line_wake_one(&stream->pollable.readers);
  return 0;
}

/* environment(): a list of "NAME=value". */
static int environment(lua_State *L) {
  lua_newtable(L);
  for (int i = 0; environ && environ[i]; i++) {
    lua_pushstring(L, environ[i]);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

void ml_open_process(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"wait", child_wait}, {"kill", child_kill}, {"close", child_close}, {NULL, NULL}};
  static const luaL_Reg metamethods[] = {{"__close", child_close}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"spawn", spawn}, {"cut_pipe", cut_pipe}, {"environment", environment}, {NULL, NULL}};
  ml_define_handle_type(L, &child_type, methods, metamethods);
  ml_add_functions(L, functions);
}

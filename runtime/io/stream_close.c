/* Closing. The program is done with the stream at once, but the handle stays open to send what is
 * left. A socket then lingers: closing it with input unread, or on its way, makes the system reset
 * the connection and drop what the peer has not yet received. */
#include <errno.h>
#include <unistd.h>

#include "io/at_exit.h"
#include "io/platform.h"
#include "io/status.h"
#include "io/stream.h"

static const double DEFAULT_PATIENCE = 30; /* seconds without progress */
static const double DISCARD_SECONDS = 2;   /* for a peer that has the reply, but goes on talking */

enum { FIRST_CHECK_MS = 4, SLOWEST_CHECK_MS = 500, DISCARDS_AT_ONCE = 16 };

/* On real time, since virtual time stands still while a write is pending. */
typedef struct ml_watchdog {
  uv_timer_t timer;
  ml_loop *loop;
  ml_stream *stream;
  double patience, progressed_at;
  uint64_t delivered, interval;
  bool heard_input;
} ml_watchdog;

static uint64_t unacknowledged(const ml_stream *stream) {
  return stream->peer.any.sa_family == AF_UNSPEC ? 0 : ml_os_unacknowledged(stream->pollable.fd);
}

typedef enum { QUIET, TALKING, ENDED } peer_state;

static peer_state discard_input(const ml_stream *stream) {
  char bin[64 << 10];
  for (int i = 0; i < DISCARDS_AT_ONCE; i++) {
    ssize_t count = read(stream->pollable.fd, bin, sizeof bin);
    if (count > 0) continue;
    if (count == 0 || errno != EAGAIN) return ENDED;
    if (i == 0) return QUIET;
    break;
  }
  return TALKING;
}

/* A task that is still there could be waiting for the peer on purpose. */
static bool may_give_up(const ml_stream *stream) {
  const ml_loop *loop = ml_stream_loop(stream);
  return stream->is_closed || loop->shutting_down || (loop->task_count == 0 && !loop->root);
}

static void on_check(uv_timer_t *timer) {
  ml_watchdog *watchdog = timer->data;
  ml_stream *stream = watchdog->stream;
  if (!stream->is_stalled && !stream->is_lingering) return;
  double now = ml_real_time();
  uint64_t pending = unacknowledged(stream);
  if (stream->sent - pending != watchdog->delivered || !may_give_up(stream)) {
    watchdog->delivered = stream->sent - pending;
    watchdog->progressed_at = now;
  }
  double idle = now - watchdog->progressed_at;
  bool is_talking = watchdog->heard_input && idle < DISCARD_SECONDS;
  watchdog->heard_input = false;
  if (stream->is_lingering && (idle >= watchdog->patience || (pending == 0 && !is_talking))) {
    ml_handle_close(&stream->pollable.handle);
  } else if (idle >= watchdog->patience) {
    ml_stream_fail_writes(stream, UV_ETIMEDOUT);
    ml_handle_close(&stream->pollable.handle);
  } else {
    if (watchdog->interval < SLOWEST_CHECK_MS) watchdog->interval *= 2;
    uv_timer_start(timer, on_check, watchdog->interval, 0);
  }
}

/* NULL when out of memory; the stream then waits for as long as it takes. */
static ml_watchdog *get_watchdog(ml_stream *stream) {
  if (stream->watchdog) return stream->watchdog;
  ml_loop *loop = ml_stream_loop(stream);
  ml_watchdog *watchdog = ml_allocate(loop, sizeof *watchdog);
  if (!watchdog) return NULL;
  *watchdog = (ml_watchdog){.loop = loop, .stream = stream, .patience = DEFAULT_PATIENCE};
  uv_timer_init(loop->libuv, &watchdog->timer);
  watchdog->timer.data = watchdog;
  uv_unref((uv_handle_t *)&watchdog->timer);
  return stream->watchdog = watchdog;
}

static void free_watchdog(uv_handle_t *timer) {
  ml_watchdog *watchdog = timer->data;
  ml_free(watchdog->loop, watchdog, sizeof *watchdog);
}

static void restart_watchdog(ml_stream *stream, uint64_t interval) {
  ml_watchdog *watchdog = get_watchdog(stream);
  if (!watchdog) return;
  watchdog->progressed_at = ml_real_time();
  watchdog->interval = interval;
  uv_update_time(watchdog->timer.loop);
  uv_timer_start(&watchdog->timer, on_check, interval, 0);
}

/* Not for standard output, which a pager may hold up for hours, nor for a disk. */
static bool has_peer(const ml_stream *stream) {
  return stream->pollable.handle.uv && !stream->transport->writes_through;
}

void ml_stream_watch_progress(ml_stream *stream) {
  bool is_watched = stream->watchdog && uv_is_active((uv_handle_t *)&stream->watchdog->timer);
  if (!is_watched && has_peer(stream)) restart_watchdog(stream, SLOWEST_CHECK_MS);
}

/* A peer may not read the reply until it has sent all of its request. */
static void on_input_after_close(ml_pollable *pollable) {
  ml_stream *stream = (ml_stream *)pollable;
  peer_state peer = discard_input(stream);
  if (stream->watchdog && peer == TALKING) stream->watchdog->heard_input = true;
  if (peer != ENDED) return;
  stream->saw_end = true;
  ml_pollable_on_readable(pollable, NULL);
  if (stream->is_lingering) ml_handle_close(&pollable->handle);
}

static bool must_linger(ml_stream *stream) {
  if (!stream->transport->is_socket || stream->sent == 0) return false;
  if (stream->saw_end || stream->write_error || stream->read_error) return false;
  peer_state peer = discard_input(stream);
  return peer == TALKING || (peer == QUIET && unacknowledged(stream) > 0);
}

void ml_stream_finish_closing(ml_stream *stream) {
  if (stream->is_lingering) return;
  if (!must_linger(stream) || !get_watchdog(stream)) {
    ml_handle_close(&stream->pollable.handle);
    return;
  }
  shutdown(stream->pollable.fd, SHUT_WR);
  stream->is_lingering = true;
  ml_handle_want(&stream->pollable.handle);
  ml_stream_set_stalled(stream, false);
  ml_pollable_on_readable(&stream->pollable, on_input_after_close);
  restart_watchdog(stream, FIRST_CHECK_MS);
}

static void dismiss_users(ml_stream *stream) {
  stream->is_closed = true;
  ml_buffer_clear(ml_stream_loop(stream), &stream->input);
  ml_line_wake_all(&stream->pollable.readers);
  ml_line_wake_all(&stream->writers);
  ml_line_wake_all(&stream->flushers);
}

void ml_stream_on_close(ml_handle *handle) {
  ml_stream *stream = (ml_stream *)handle;
  dismiss_users(stream);
  ml_unlink(&stream->send_soon.entry.link);
  ml_lock_output(stream);
  /* With its Lua state closing, this is the last chance for what was written in the last step. */
  if (handle->loop->closed && stream->output.length > 0 && handle->uv && !stream->is_stalled)
    stream->transport->send(stream, ml_buffer_bytes(&stream->output), stream->output.length);
  if (stream->transport->release) stream->transport->release(stream);
  ml_buffer_clear(handle->loop, &stream->output);
  ml_unlock_output(stream);
  stream->transport_holds = stream->is_lingering = false;
  ml_stream_set_stalled(stream, false);
  if (stream->watchdog) uv_close((uv_handle_t *)&stream->watchdog->timer, free_watchdog);
  stream->watchdog = NULL;
  ml_pollable_on_close(handle);
  if (!stream->has_closer) ml_untold_report_soon(stream);
}

static void begin_closing(ml_stream *stream) {
  stream->pollable.handle.needs_no_close = true;
  if (stream->is_closed) return;
  dismiss_users(stream);
  if (!stream->is_stalled) ml_stream_send(stream);
  if (!stream->is_stalled || !has_peer(stream)) return;
  if (stream->transport->is_socket && !stream->saw_end)
    ml_pollable_on_readable(&stream->pollable, on_input_after_close);
  restart_watchdog(stream, FIRST_CHECK_MS);
}

void ml_stream_on_unreachable(ml_handle *handle) { begin_closing((ml_stream *)handle); }

/* ---- The methods. While one waits, its stack is the stream, and whether it is __close. ---- */

enum { STREAM = 1, RAISES };

static int return_true(lua_State *L) {
  lua_pushboolean(L, true);
  return 1;
}

static void drop_closer(ml_stream *stream) {
  stream->has_closer = false;
  if (!ml_handle_is_open(&stream->pollable.handle)) ml_untold_report_soon(stream);
}

static void undo_close(ml_loop *loop, ml_task *task) {
  ml_line_undo(loop, task);
  drop_closer((ml_stream *)((ml_line *)task->on.object)->handle);
}

static int resume_close(lua_State *L, ml_loop *loop, ml_task *task);

static const ml_wait_kind close_wait = {.what = "a stream to close",
                                        .resume = resume_close,
                                        .undo = undo_close,
                                        .outlasts = ml_stream_stop_waiting};

/* `task` is NULL where nothing can wait. Returns what a wait's `resume` does. */
static int await_closed(lua_State *L, ml_task *task, ml_stream *stream) {
  if (stream->is_stalled && task && !task->cancelled)
    return ml_line_join(L, task, &stream->flushers, &close_wait, STREAM);
  bool raises = lua_toboolean(L, RAISES), is_news = stream->untold != NULL;
  int results = stream->write_error ? ml_stream_tell_write_error(L, stream) : return_true(L);
  drop_closer(stream);
  if (raises && is_news) ml_misuse(L, "%s", lua_tostring(L, -2));
  return results;
}

static int resume_close(lua_State *L, ml_loop *loop, ml_task *task) {
  (void)loop;
  return await_closed(L, task, ml_line_arrive(task));
}

static int close_stream(lua_State *L, bool raises, double patience) {
  ml_stream *stream = ml_handle_at(L, STREAM, &ml_stream_type);
  if (!stream || stream->is_closed) return return_true(L);
  ml_loop *loop = ml_stream_loop(stream);
  lua_settop(L, STREAM);
  lua_pushboolean(L, raises);
  stream->has_closer = true;
  begin_closing(stream);
  if (stream->watchdog) stream->watchdog->patience = patience;
  ml_task *task = ml_can_wait(L, loop) ? loop->current : NULL;
  int results = await_closed(L, task, stream);
  return task ? ml_wait_if_needed(L, loop, task, results) : results;
}

static int stream_close(lua_State *L) {
  return close_stream(L, false, lua_isnoneornil(L, 2) ? DEFAULT_PATIENCE : ml_check_seconds(L, 2));
}

static int stream_close_variable(lua_State *L) { return close_stream(L, true, DEFAULT_PATIENCE); }

static int stream_abort(lua_State *L) {
  ml_stream *stream = ml_handle_at(L, STREAM, &ml_stream_type);
  if (!stream || !ml_handle_is_open(&stream->pollable.handle)) return return_true(L);
  if (stream->transport->is_socket) { /* a reset, so that the peer cannot take it for the end */
    struct linger at_once = {.l_onoff = 1};
    setsockopt(stream->pollable.fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  }
  if (ml_stream_has_output(stream)) ml_stream_fail_writes(stream, UV_ECANCELED);
  ml_untold_forget(stream);
  ml_handle_close(&stream->pollable.handle);
  return return_true(L);
}

const luaL_Reg ml_stream_close_methods[] = {
    {"close", stream_close}, {"abort", stream_abort}, {NULL, NULL}};
const luaL_Reg ml_stream_close_metamethods[] = {{"__close", stream_close_variable}, {NULL, NULL}};

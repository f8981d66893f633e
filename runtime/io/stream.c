/* Making streams, and the transports for sockets and pipes. */
#include "io/stream.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/at_exit.h"
#include "io/io.h"
#include "io/status.h"

enum { DEFAULT_LIMIT = 64 << 20 };

const ml_type ml_stream_type = {"Stream", sizeof(ml_box)};

static void on_free(ml_handle *handle) {
  ml_at_exit_remove((ml_stream *)handle);
  char *label = ((ml_stream *)handle)->label;
  if (label) ml_free(handle->loop, label, strlen(label) + 1);
}

static const ml_handle_kind stream_kind = {.type = &ml_stream_type,
                                           .size = sizeof(ml_stream),
                                           .on_close = ml_stream_on_close,
                                           .on_free = on_free,
                                           .on_unreachable = ml_stream_on_unreachable,
                                           .on_still_readable = ml_stream_read_early};

static void on_writable(ml_pollable *pollable) { ml_stream_send((ml_stream *)pollable); }

ml_stream *ml_stream_new(lua_State *L, ml_loop *loop, const char *label) {
  ml_stream *stream = ml_pollable_new(L, loop, &stream_kind, 0);
  stream->pollable.on_writable = on_writable;
  stream->transport = &ml_pipe_transport;
  stream->limit = DEFAULT_LIMIT;
  ml_line_init(&stream->writers, &stream->pollable.handle);
  ml_line_init(&stream->flushers, &stream->pollable.handle);
  ml_action_init(&stream->send_soon, ml_run_send_soon);
  size_t size = strlen(label) + 1;
  stream->label = ml_allocate(loop, size);
  if (!stream->label) ml_raise_no_memory(L);
  memcpy(stream->label, label, size);
  return stream;
}

void ml_stream_set_transport(ml_stream *stream, const ml_transport *transport, int directions) {
  stream->transport = transport;
  stream->reads = directions & ML_READS;
  stream->writes = directions & ML_WRITES;
}

int ml_stream_open(ml_stream *stream, int fd, int directions) {
  stream->pollable.fd = fd;
  struct stat info;
  if (fstat(fd, &info) < 0) return -errno;
  int status = S_ISREG(info.st_mode) ? UV_EPERM : ml_pollable_open(&stream->pollable, fd, false);
  if (status == UV_EPERM) {
    ml_handle_opened(&stream->pollable.handle, NULL);
    ml_stream_set_transport(stream, &ml_file_transport, directions);
    stream->limit = SIZE_MAX;
    return 0;
  }
  ml_stream_set_transport(stream, &ml_pipe_transport, directions);
  /* A FIFO that has had no writer yet reads as ended, but polls as not ready. */
  stream->pollable.drained = true;
  return status;
}

int ml_stream_open_socket(ml_stream *stream, int fd) {
  ml_stream_set_transport(stream, &ml_socket_transport, ML_READS | ML_WRITES);
  return ml_pollable_open(&stream->pollable, fd, false);
}

static ssize_t receive(ml_stream *stream, char *bytes, size_t size) {
  ml_pollable *pollable = &stream->pollable;
  if (pollable->drained) return UV_EAGAIN;
  ssize_t count;
  /* recv skips the checks that the system makes for files. */
  do
    count = stream->transport->is_socket ? recv(pollable->fd, bytes, size, 0)
                                         : read(pollable->fd, bytes, size);
  while (count < 0 && errno == EINTR);
  if (count < 0) count = -errno;
  /* A short read saves the system call that would find nothing. */
  pollable->drained = count == UV_EAGAIN || (count > 0 && (size_t)count < size);
  return count;
}

static ssize_t after_send(ml_stream *stream, ssize_t count) {
  if (count == UV_EAGAIN) ml_pollable_want_writable(&stream->pollable);
  return count;
}

static ssize_t send_to_socket(ml_stream *stream, const char *bytes, size_t size) {
  ssize_t count;
  do count = send(stream->pollable.fd, bytes, size, MSG_NOSIGNAL);
  while (count < 0 && errno == EINTR);
  return after_send(stream, count < 0 ? -errno : count);
}

/* Pipes have no MSG_NOSIGNAL, and how SIGPIPE is handled is the host's choice. So it is blocked
 * for the call, and taken back if the call raised it. */
static ssize_t send_to_pipe(ml_stream *stream, const char *bytes, size_t size) {
  sigset_t sigpipe, before, pending;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
  ssize_t count;
  do count = write(stream->pollable.fd, bytes, size);
  while (count < 0 && errno == EINTR);
  if (count < 0) count = -errno;
  int number;
  if (count < (ssize_t)size && sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE))
    sigwait(&sigpipe, &number);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return after_send(stream, count);
}

const ml_transport ml_socket_transport = {
    .receive = receive, .send = send_to_socket, .is_socket = true};
const ml_transport ml_pipe_transport = {.receive = receive, .send = send_to_pipe};

static int push_address(lua_State *L, bool of_peer) {
  const ml_stream *stream = ml_check_stream(L, 1);
  if (!stream->transport->is_socket) return ml_push_status(L, stream->label, UV_ENOTSOCK);
  /* Remembered, because the system forgets it when the peer resets. */
  if (of_peer && stream->peer.any.sa_family != AF_UNSPEC) return ml_push_address(L, &stream->peer);
  return ml_push_socket_address(L, stream->pollable.fd, of_peer, stream->label);
}

static int stream_address(lua_State *L) { return push_address(L, false); }

static int stream_peer_address(lua_State *L) { return push_address(L, true); }

static int stream_tostring(lua_State *L) {
  const ml_stream *stream = ml_check_stream(L, 1);
  lua_pushfstring(L, "Stream (%s%s)", stream->label, stream->is_closed ? ", closed" : "");
  return 1;
}

/* stream_label(stream): how its messages start. */
static int stream_label(lua_State *L) {
  lua_pushstring(L, ml_check_stream(L, 1)->label);
  return 1;
}

void ml_open_stream(lua_State *L) {
  static const luaL_Reg methods[] = {{"address", stream_address},
                                     {"peer_address", stream_peer_address},
                                     {"seek", ml_file_seek},
                                     {NULL, NULL}};
  static const luaL_Reg metamethods[] = {{"__tostring", stream_tostring}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"stream_label", stream_label}, {NULL, NULL}};
  ml_define_handle_type(L, &ml_stream_type, methods, metamethods);
  ml_add_methods(L, &ml_stream_type, ml_stream_read_methods);
  ml_add_methods(L, &ml_stream_type, ml_stream_write_methods);
  ml_add_methods(L, &ml_stream_type, ml_stream_close_methods);
  ml_push_metatable(L, &ml_stream_type);
  ml_add_functions(L, ml_stream_close_metamethods);
  lua_pop(L, 1);
  ml_add_functions(L, functions);
}

/* The standard streams. Their descriptors are shared with the shell, so they stay blocking, and
 * each call is made only when a poll says that it will not wait. Output goes through C's own
 * `stdout` and `stderr`, which keeps its order with print and io.write; so, as with those, a reader
 * that goes away ends the process quietly by SIGPIPE. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/io.h"
#include "io/platform.h"
#include "io/status.h"
#include "io/stream.h"

static bool is_ready(const ml_stream *stream, short events) {
  struct pollfd query = {.fd = stream->pollable.fd, .events = events};
  return !stream->pollable.handle.uv || poll(&query, 1, 0) > 0;
}

static ssize_t receive(ml_stream *stream, char *bytes, size_t size) {
  if (!is_ready(stream, POLLIN)) return UV_EAGAIN;
  ssize_t count = read(stream->pollable.fd, bytes, size);
  if (count >= 0) return count;
  return errno == EINTR ? UV_EAGAIN : -errno;
}

static int await_writable(ml_stream *stream) {
  if (is_ready(stream, POLLOUT)) return 0;
  ml_pollable_want_writable(&stream->pollable);
  return UV_EAGAIN;
}

static int push(ml_stream *stream) {
  FILE *file = stream->transport_data;
  if (await_writable(stream) < 0) return UV_EAGAIN;
  stream->transport_holds = false;
  stream->staged = 0;
  errno = EIO; /* for a failure that print met when it flushed these bytes */
  return fflush(file) == 0 && !ferror(file) ? 0 : -errno;
}

static ssize_t stage(ml_stream *stream, const char *bytes, size_t size) {
  if (fwrite(bytes, 1, size, stream->transport_data) < size) return -errno;
  stream->transport_holds = true;
  return (ssize_t)size;
}

/* A pipe that polls as writable takes PIPE_BUF bytes, so C's buffer is never given more. */
static ssize_t send_buffered(ml_stream *stream, const char *bytes, size_t size) {
  if (!stream->pollable.handle.uv) return stage(stream, bytes, size);
  if (size > PIPE_BUF - 1) size = PIPE_BUF - 1;
  if (stream->staged + size >= PIPE_BUF) {
    int status = push(stream);
    if (status < 0) return status;
  }
  stream->staged += (uint16_t)size;
  return stage(stream, bytes, size);
}

/* For stderr, and a terminal that cannot be reopened, which C writes to at once. */
static ssize_t send_unbuffered(ml_stream *stream, const char *bytes, size_t size) {
  if (await_writable(stream) < 0) return UV_EAGAIN;
  return stage(stream, bytes, size < PIPE_BUF ? size : PIPE_BUF);
}

/* To a descriptor of the stream's own, after what C still holds. */
static ssize_t send_to_terminal(ml_stream *stream, const char *bytes, size_t size) {
  if (await_writable(stream) < 0) return UV_EAGAIN;
  (void)fflush(stream->transport_data);
  return ml_pipe_transport.send(stream, bytes, size);
}

static const ml_transport terminal_transport = {.send = send_to_terminal, .writes_through = true};
static const ml_transport input_transport = {.receive = receive};
static const ml_transport buffered_transport = {
    .send = send_buffered, .push = push, .writes_through = true};
static const ml_transport unbuffered_transport = {
    .send = send_unbuffered, .push = push, .writes_through = true};

/* A terminal that polls as writable may have room for one byte, so only a non-blocking descriptor
 * is safe, and only opening it afresh gives one that nobody shares. Returns -1 if it cannot. */
static int reopen_terminal(int number) {
  char path[PATH_MAX];
  if (ttyname_r(number, path, sizeof path) != 0) return -1;
  if (strstr(path, "ptmx")) return -1; /* that would make a new terminal */
  if ((fcntl(number, F_GETFL) & O_ACCMODE) == O_RDONLY) return -1;
  return open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

/* libuv makes what it is given non-blocking. Even for a moment that could fail another process's
 * write, or be saved and "restored" by it. So libuv gets a stand-in, which is then replaced. */
static int poll_shared(ml_pollable *pollable, int number) {
  int stand_in[2];
  if (ml_os_pipe(stand_in) < 0) return -errno;
  close(stand_in[1]);
  int status = ml_pollable_open(pollable, stand_in[0], false);
  return status == 0 && ml_os_dup2(number, stand_in[0]) < 0 ? -errno : status;
}

static int open_shared(ml_pollable *pollable, int number) {
  struct stat info;
  if (fstat(number, &info) < 0) return -errno;
  if (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode) || isatty(number))
    return poll_shared(pollable, number);
  int fd = fcntl(number, F_DUPFD_CLOEXEC, 3);
  if (fd < 0) return -errno;
  int status = ml_pollable_open(pollable, fd, true);
  if (status != UV_EPERM) return status;
  ml_handle_opened(&pollable->handle, NULL);
  return 0;
}

static int open_input(ml_stream *stream) {
  int status = open_shared(&stream->pollable, STDIN_FILENO);
  if (status < 0) return status;
  bool is_polled = stream->pollable.handle.uv != NULL;
  ml_stream_set_transport(stream, is_polled ? &input_transport : &ml_file_transport, ML_READS);
  stream->limit = SIZE_MAX;
  return 0;
}

static int open_output(ml_stream *stream, int number) {
  stream->transport_data = number == STDOUT_FILENO ? stdout : stderr;
  int terminal = reopen_terminal(number);
  if (terminal >= 0) {
    ml_stream_set_transport(stream, &terminal_transport, ML_WRITES);
    return ml_pollable_open(&stream->pollable, terminal, false);
  }
  bool is_buffered = number == STDOUT_FILENO && !isatty(number);
  ml_stream_set_transport(stream, is_buffered ? &buffered_transport : &unbuffered_transport,
                          ML_WRITES);
  return open_shared(&stream->pollable, number);
}

/* standard_stream(number) */
static int standard_stream(lua_State *L) {
  static const char *const names[] = {"stdin", "stdout", "stderr"};
  int number = (int)ml_check_integer(L, 1, 0, 2);
  ml_stream *stream = ml_stream_new(L, ml_loop_of(L), names[number]);
  stream->pollable.handle.needs_no_close = true;
  int status = number == STDIN_FILENO ? open_input(stream) : open_output(stream, number);
  if (status == 0) return 1;
  ml_handle_close(&stream->pollable.handle);
  return ml_push_status(L, names[number], status);
}

static int stream_is_terminal(lua_State *L) {
  lua_pushboolean(L, isatty(ml_check_stream(L, 1)->pollable.fd));
  return 1;
}

void ml_open_standard(lua_State *L) {
  static const luaL_Reg methods[] = {{"is_terminal", stream_is_terminal}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"standard_stream", standard_stream}, {NULL, NULL}};
  ml_add_methods(L, &ml_stream_type, methods);
  ml_add_functions(L, functions);
}

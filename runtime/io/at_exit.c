#include "io/at_exit.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "io/fs.h"

typedef struct ml_at_exit {
  ml_link link;
  pthread_mutex_t lock;
  ml_stream *stream;
  pid_t owner; /* a forked child must not write its parent's bytes a second time */
  bool has_run;
} ml_at_exit;

/* Process-wide, as exit() is. */
static ml_link entries = {&entries, &entries};
static pthread_mutex_t entries_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_entries(void) { pthread_mutex_lock(&entries_lock); }

static void unlock_entries(void) { pthread_mutex_unlock(&entries_lock); }

/* Or a child could inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void guard_forks(void) {
  pthread_atfork(lock_entries, unlock_entries, unlock_entries);
}

int ml_at_exit_add(ml_stream *stream) {
  ml_at_exit *entry = ml_allocate(ml_stream_loop(stream), sizeof *entry);
  if (!entry) return UV_ENOMEM;
  *entry = (ml_at_exit){.stream = stream, .owner = getpid()};
  pthread_mutexattr_t nesting;
  pthread_mutexattr_init(&nesting);
  pthread_mutexattr_settype(&nesting, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutex_init(&entry->lock, &nesting);
  pthread_mutexattr_destroy(&nesting);
  stream->at_exit = entry;
  lock_entries();
  ml_list_append(&entries, &entry->link);
  unlock_entries();
  return 0;
}

void ml_at_exit_remove(ml_stream *stream) {
  ml_at_exit *entry = stream->at_exit;
  if (!entry) return;
  lock_entries();
  ml_unlink(&entry->link);
  unlock_entries();
  pthread_mutex_destroy(&entry->lock);
  ml_free(ml_stream_loop(stream), entry, sizeof *entry);
}

void ml_at_exit_lock(ml_at_exit *entry) { pthread_mutex_lock(&entry->lock); }

void ml_at_exit_unlock(ml_at_exit *entry) { pthread_mutex_unlock(&entry->lock); }

bool ml_at_exit_has_run(const ml_stream *stream) {
  return stream->at_exit && stream->at_exit->has_run;
}

/* A FIFO or a terminal gets what it has room for, since its reader could hold up the exit for ever.
 * SIGPIPE stays blocked, so that a reader that has gone does not change the exit status. */
static int offer_rest(ml_stream *stream) {
  ml_buffer *output = &stream->output;
  if (output->length == 0) return 0;
  sigset_t sigpipe;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, NULL);
  int status = ml_write_all(stream->pollable.fd, ml_buffer_bytes(output), output->length);
  output->length = 0;
  return status == UV_EPIPE ? 0 : status;
}

/* To stderr, because the host's log may be gone by now, and belongs to another thread. */
static void log_failure(const ml_stream *stream, int status) {
  char message[ML_MESSAGE_SIZE];
  ml_describe_status(message, sizeof message, stream->label, status);
  ml_log(&(moonloop_options){0}, message, strlen(message));
}

/* A destructor runs after the host's exit handlers, which may still use or close a Lua state. */
__attribute__((destructor)) static void write_all_output(void) {
  lock_entries();
  for (ml_link *link = entries.next; link != &entries; link = link->next) {
    ml_at_exit *entry = ML_CONTAINER(link, ml_at_exit, link);
    if (entry->owner != getpid()) continue;
    ml_stream *stream = entry->stream;
    ml_lock_output(stream);
    entry->has_run = true;
    bool is_file = stream->transport == &ml_file_transport;
    int status = is_file ? ml_file_write_rest(stream) : offer_rest(stream);
    if (stream->untold) status = stream->write_error;
    if (status < 0) log_failure(stream, status);
    ml_unlock_output(stream);
  }
  unlock_entries();
}

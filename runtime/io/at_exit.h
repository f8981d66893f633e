/* exit() flushes C's files, and so it does the streams of fs.open. It may be called on any thread
 * while the stream's own goes on, so the output of such a stream changes only under a lock. */
#ifndef ML_AT_EXIT_H
#define ML_AT_EXIT_H

#include "io/stream.h"

/* Returns a status. */
int ml_at_exit_add(ml_stream *stream);

/* Harmless if it was never added. No stream's output may be locked. */
void ml_at_exit_remove(ml_stream *stream);

void ml_at_exit_lock(struct ml_at_exit *entry);
void ml_at_exit_unlock(struct ml_at_exit *entry);

/* These nest. Nothing between them may raise. */
static inline void ml_lock_output(const ml_stream *stream) {
  if (ML_RARELY(stream->at_exit != NULL)) ml_at_exit_lock(stream->at_exit);
}

static inline void ml_unlock_output(const ml_stream *stream) {
  if (ML_RARELY(stream->at_exit != NULL)) ml_at_exit_unlock(stream->at_exit);
}

/* Whether exit() has dealt with the stream, whose output must be locked. */
bool ml_at_exit_has_run(const ml_stream *stream);

/* Writes a file's output here and now, after the block that is on the pool. Returns a status. */
int ml_file_write_rest(ml_stream *stream);

#endif

/* libcurl as an engine. A transfer is one request and its response, and follows no redirect. What
 * it receives is the final response's head, in unfolded lines that end in "\n", an empty line,
 * and the decoded body. */
#ifndef ML_TRANSFER_H
#define ML_TRANSFER_H

#include <curl/curl.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/list.h"
#include "io/engine.h"

typedef struct {
  CURLM *multi;
  int epoll, timer, bell;
  int64_t due, armed; /* in nanoseconds: when libcurl wants a call, and when the timer fires */
  bool is_driving, has_rung;
  ml_link changed; /* the transfers that the next drive attends to */
} ml_client;

typedef struct {
  char *block;
  size_t start, end, capacity;
} ml_bytes;

typedef struct {
  ml_exchange exchange;
  ml_link link;
  ml_client *client;
  CURL *easy; /* NULL once it has ended */
  struct curl_slist *headers;
  ml_bytes input, output;
  size_t head_size, max_body;
  curl_off_t uploaded;
  bool has_head, is_sending;
  bool is_full, is_starved; /* why it is paused */
  bool must_resume, is_resuming;
} ml_transfer;

/* Has the loop drive the client when libcurl is due, or at once if a transfer has changed. */
void ml_client_schedule(ml_client *client);

/* Neither may be called from inside libcurl. */
void ml_transfer_resume(ml_transfer *transfer);
void ml_transfer_finish(ml_transfer *transfer, CURLcode result);

/* split_head, which lua/moonloop/meta/http.lua describes. */
int ml_split_head(lua_State *L);

/* The driver's functions. */
int ml_transfer_start(void *engine, lua_State *L, int first, ml_exchange **exchange);
ssize_t ml_transfer_receive(ml_exchange *exchange, char *bytes, size_t size);
ssize_t ml_transfer_send(ml_exchange *exchange, const char *bytes, size_t size);
void ml_transfer_end_sending(ml_exchange *exchange);
void ml_transfer_time_out(ml_exchange *exchange);
void ml_transfer_release(ml_exchange *exchange);

#endif

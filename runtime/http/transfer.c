#include "http/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
  WINDOW = 256 << 10, /* what may wait in either direction */
  LONGEST_HEAD = 256 << 10,
  /* A paused libcurl holds at most 64 MiB of what one read inflates to, at up to 1032 to 1. */
  READ_SIZE = 64000,
};

_Static_assert(sizeof((ml_exchange *)0)->reason >= CURL_ERROR_SIZE, "libcurl writes the reason");

static size_t length_of(const ml_bytes *queue) { return queue->end - queue->start; }

/* Returns false when out of memory. */
static bool put(ml_bytes *queue, const char *bytes, size_t size) {
  if (size == 0) return true;
  if (queue->capacity - queue->end < size) {
    size_t length = length_of(queue), capacity = 2 * (length + size) + 512;
    char *block = malloc(capacity);
    if (!block) return false;
    if (length > 0) memcpy(block, queue->block + queue->start, length);
    free(queue->block);
    *queue = (ml_bytes){block, 0, length, capacity};
  }
  memcpy(queue->block + queue->end, bytes, size);
  queue->end += size;
  return true;
}

/* The queue must not be empty. */
static size_t take(ml_bytes *queue, char *bytes, size_t most) {
  size_t count = length_of(queue) < most ? length_of(queue) : most;
  memcpy(bytes, queue->block + queue->start, count);
  queue->start += count;
  if (queue->start == queue->end) queue->start = queue->end = 0;
  return count;
}

static void mark_changed(ml_transfer *transfer) {
  if (!ml_is_linked(&transfer->link)) ml_list_append(&transfer->client->changed, &transfer->link);
}

/* ---- libcurl's callbacks, which only record. ---- */

static size_t refuse(ml_transfer *transfer, int status) {
  transfer->exchange.status = status;
  return CURL_WRITEFUNC_ERROR;
}

static size_t on_header(const char *line, size_t one, size_t size, void *data) {
  (void)one;
  ml_transfer *transfer = data;
  if (transfer->has_head) return size; /* a trailer */
  mark_changed(transfer);
  transfer->head_size += size;
  if (transfer->head_size > LONGEST_HEAD) return refuse(transfer, -E2BIG);
  size_t length = 0;
  while (length < size && line[length] != '\r' && line[length] != '\n') length++;
  ml_bytes *head = &transfer->input;
  size_t start = head->end;
  if (!put(head, line, length) || !put(head, "\n", 1)) return refuse(transfer, -ENOMEM);
  if (start > 0 && (*line == ' ' || *line == '\t')) /* it goes on from the line before */
    head->block[start - 1] = head->block[start] = ' ';
  if (length > 0) return size;
  long status = 0;
  curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
  transfer->has_head = status >= 200 || status == 101;
  if (!transfer->has_head) head->end = 0;
  return size;
}

static size_t on_body(const char *bytes, size_t one, size_t size, void *data) {
  (void)one;
  ml_transfer *transfer = data;
  if (!transfer->has_head) return refuse(transfer, -EPROTO);
  size_t held = length_of(&transfer->input);
  if (transfer->is_sending) { /* nobody reads yet, so a pause would never end */
    if (held > transfer->max_body + LONGEST_HEAD) return refuse(transfer, -EMSGSIZE);
  } else if (held >= WINDOW && !transfer->is_resuming) {
    transfer->is_full = true;
    return CURL_WRITEFUNC_PAUSE;
  }
  mark_changed(transfer);
  return put(&transfer->input, bytes, size) ? size : refuse(transfer, -ENOMEM);
}

static size_t on_room(char *bytes, size_t one, size_t size, void *data) {
  (void)one;
  ml_transfer *transfer = data;
  mark_changed(transfer);
  if (length_of(&transfer->output) > 0) return take(&transfer->output, bytes, size);
  transfer->is_starved = transfer->is_sending;
  return transfer->is_starved ? CURL_READFUNC_PAUSE : 0;
}

static int on_counts(void *data, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                     curl_off_t sent) {
  (void)to_get, (void)got, (void)to_send;
  ml_transfer *transfer = data;
  if (sent != transfer->uploaded) mark_changed(transfer);
  transfer->uploaded = sent;
  return 0;
}

/* libcurl's own sockets would be inherited by child processes. */
static curl_socket_t open_socket(void *data, curlsocktype purpose, struct curl_sockaddr *address) {
  (void)data, (void)purpose;
  return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

/* ---- Ending. ---- */

static void stop(ml_transfer *transfer) {
  if (!transfer->easy) return;
  /* libcurl 7.88 leaks what a paused transfer holds, if others go on using its connection. */
  transfer->is_resuming = true;
  if (transfer->is_full || transfer->must_resume) curl_easy_pause(transfer->easy, CURLPAUSE_SEND);
  curl_multi_remove_handle(transfer->client->multi, transfer->easy);
  curl_easy_cleanup(transfer->easy);
  transfer->easy = NULL;
}

static int status_of(ml_transfer *transfer, CURLcode result) {
  long system_error = 0;
  curl_easy_getinfo(transfer->easy, CURLINFO_OS_ERRNO, &system_error);
  switch (result) {
    case CURLE_OK:
      return transfer->has_head ? 0 : -ECONNRESET;
    case CURLE_COULDNT_CONNECT:
      return system_error ? -(int)system_error : -ECONNREFUSED;
    case CURLE_OPERATION_TIMEDOUT:
      return -ETIMEDOUT;
    case CURLE_OUT_OF_MEMORY:
      return -ENOMEM;
    case CURLE_URL_MALFORMAT:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_SSL_CERTPROBLEM:
      return -EINVAL;
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_SEND_FAIL_REWIND:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2_STREAM:
      return -ECONNRESET;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
      return ML_EAI_NONAME;
    case CURLE_PEER_FAILED_VERIFICATION:
      return ML_ECERTIFICATE;
    default:
      return -EPROTO;
  }
}

static void explain(ml_transfer *transfer, const char *reason) {
  (void)snprintf(transfer->exchange.reason, sizeof transfer->exchange.reason, "%s", reason);
}

void ml_transfer_finish(ml_transfer *transfer, CURLcode result) {
  if (transfer->exchange.status == -E2BIG) explain(transfer, "the response's head is too large");
  if (!result) explain(transfer, ""); /* what is left of an attempt that it got over */
  if (result && !*transfer->exchange.reason) explain(transfer, curl_easy_strerror(result));
  if (!transfer->exchange.status) transfer->exchange.status = status_of(transfer, result);
  stop(transfer);
  mark_changed(transfer);
}

void ml_transfer_time_out(ml_exchange *exchange) {
  ml_transfer *transfer = (ml_transfer *)exchange;
  if (!transfer->easy) return;
  explain(transfer, "timed out without progress");
  ml_transfer_finish(transfer, CURLE_OPERATION_TIMEDOUT);
  ml_client_schedule(transfer->client);
}

void ml_transfer_release(ml_exchange *exchange) {
  ml_transfer *transfer = (ml_transfer *)exchange;
  stop(transfer);
  ml_unlink(&transfer->link);
  ml_client_schedule(transfer->client);
  curl_slist_free_all(transfer->headers);
  free(transfer->input.block);
  free(transfer->output.block);
  free(transfer);
}

/* ---- Moving bytes. ---- */

static void resume_soon(ml_transfer *transfer, bool *is_paused) {
  if (!*is_paused) return;
  *is_paused = false;
  transfer->must_resume = true;
  mark_changed(transfer);
  ml_client_schedule(transfer->client);
}

/* Takes all that libcurl has kept, since another pause would copy the rest once more. */
void ml_transfer_resume(ml_transfer *transfer) {
  if (!transfer->must_resume || !transfer->easy) return;
  transfer->must_resume = false;
  transfer->is_resuming = true;
  CURLcode result =
      curl_easy_pause(transfer->easy, (transfer->is_full ? CURLPAUSE_RECV : 0) |
                                          (transfer->is_starved ? CURLPAUSE_SEND : 0));
  transfer->is_resuming = false;
  if (result) ml_transfer_finish(transfer, result);
}

ssize_t ml_transfer_receive(ml_exchange *exchange, char *bytes, size_t size) {
  ml_transfer *transfer = (ml_transfer *)exchange;
  if (transfer->has_head && length_of(&transfer->input) > 0)
    return (ssize_t)take(&transfer->input, bytes, size);
  if (!transfer->easy) return transfer->exchange.status;
  resume_soon(transfer, &transfer->is_full);
  return -EAGAIN;
}

ssize_t ml_transfer_send(ml_exchange *exchange, const char *bytes, size_t size) {
  ml_transfer *transfer = (ml_transfer *)exchange;
  if (!transfer->easy) return -EPIPE;
  if (length_of(&transfer->output) > 0) return -EAGAIN;
  if (size > WINDOW) size = WINDOW;
  if (!put(&transfer->output, bytes, size)) {
    ml_transfer_finish(transfer, CURLE_OUT_OF_MEMORY);
    ml_client_schedule(transfer->client);
    return -ENOMEM;
  }
  resume_soon(transfer, &transfer->is_starved);
  return (ssize_t)size;
}

void ml_transfer_end_sending(ml_exchange *exchange) {
  ml_transfer *transfer = (ml_transfer *)exchange;
  transfer->is_sending = false;
  resume_soon(transfer, &transfer->is_starved);
}

/* ---- Starting. lua/moonloop/meta/http.lua describes the arguments. ---- */

enum { URL, METHOD, BODY, MAX_BODY, PROXY, CA, CERT, KEY, UNVERIFIED, DECOMPRESS, HEADERS };

/* Needs `transfer`, and `failed` to note a failure in. */
#define SET(option, value) \
  (failed |= curl_easy_setopt(transfer->easy, CURLOPT_##option, value) != CURLE_OK)

static const char *text_at(lua_State *L, int index) {
  return lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : NULL;
}

/* These three return whether they failed. */

static bool set_plumbing(ml_transfer *transfer) {
  bool failed = false;
  SET(PRIVATE, transfer);
  SET(ERRORBUFFER, transfer->exchange.reason);
  SET(HEADERFUNCTION, on_header);
  SET(HEADERDATA, transfer);
  SET(WRITEFUNCTION, on_body);
  SET(WRITEDATA, transfer);
  SET(READFUNCTION, on_room);
  SET(READDATA, transfer);
  SET(XFERINFOFUNCTION, on_counts);
  SET(XFERINFODATA, transfer);
  SET(OPENSOCKETFUNCTION, open_socket);
  SET(BUFFERSIZE, (long)READ_SIZE);
  SET(PROTOCOLS_STR, "http,https");
  SET(SUPPRESS_CONNECT_HEADERS, 1L);
  SET(NOSIGNAL, 1L);
  SET(TCP_KEEPALIVE, 1L);
  SET(QUICK_EXIT, 1L); /* or stopping would wait for a name look-up */
  return failed;
}

static bool set_tls(ml_transfer *transfer, lua_State *L, int first) {
  bool failed = false;
  const char *ca_file = text_at(L, first + CA);
  SET(PIPEWAIT, 1L); /* TLS can bring HTTP/2, whose connection is worth waiting for */
  if (ca_file) SET(CAINFO, ca_file);
  /* With a folder as well, libcurl would trust more than asked, and parse the file every time. */
  char *bundle = NULL;
  curl_easy_getinfo(transfer->easy, CURLINFO_CAINFO, &bundle);
  if (ca_file || bundle) SET(CAPATH, NULL);
  SET(SSLCERT, text_at(L, first + CERT));
  SET(SSLKEY, text_at(L, first + KEY));
  SET(KEYPASSWD, ""); /* or OpenSSL would block the loop to ask on the terminal */
  SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
  if (lua_toboolean(L, first + UNVERIFIED)) {
    SET(SSL_VERIFYPEER, 0L);
    SET(SSL_VERIFYHOST, 0L);
  }
  return failed;
}

static bool set_request(ml_transfer *transfer, lua_State *L, int first) {
  bool failed = false;
  const char *url = text_at(L, first + URL), *method = text_at(L, first + METHOD);
  if (!url || !method) return true;
  SET(URL, url);
  if (strncasecmp(url, "https", 5) == 0) failed |= set_tls(transfer, L, first);
  if (text_at(L, first + PROXY)) {
    SET(PROXY, text_at(L, first + PROXY));
    SET(NOPROXY, "");
  }
  SET(CUSTOMREQUEST, method);
  SET(NOBODY, (long)(strcmp(method, "HEAD") == 0));
  SET(NOPROGRESS, (long)lua_isnil(L, first + BODY));
  if (lua_toboolean(L, first + DECOMPRESS)) SET(ACCEPT_ENCODING, "gzip, deflate");
  transfer->max_body = (size_t)lua_tointeger(L, first + MAX_BODY);
  if (text_at(L, first + BODY)) {
    SET(POSTFIELDSIZE_LARGE, (curl_off_t)lua_rawlen(L, first + BODY));
    SET(COPYPOSTFIELDS, text_at(L, first + BODY));
  } else if (lua_isinteger(L, first + BODY)) {
    transfer->is_sending = true;
    SET(UPLOAD, 1L);
    SET(INFILESIZE_LARGE, (curl_off_t)lua_tointeger(L, first + BODY));
  }
  for (int i = first + HEADERS; i <= lua_gettop(L) && text_at(L, i); i++) {
    struct curl_slist *longer = curl_slist_append(transfer->headers, text_at(L, i));
    if (!longer) return true;
    transfer->headers = longer;
  }
  SET(HTTPHEADER, transfer->headers);
  return failed;
}

int ml_transfer_start(void *engine, lua_State *L, int first, ml_exchange **exchange) {
  if (lua_gettop(L) < first + DECOMPRESS) return -EINVAL;
  ml_transfer *transfer = calloc(1, sizeof *transfer);
  if (!transfer) return -ENOMEM;
  *exchange = &transfer->exchange;
  ml_list_init(&transfer->link);
  transfer->client = engine;
  transfer->easy = curl_easy_init();
  if (!transfer->easy) return -ENOMEM;
  if (set_plumbing(transfer) || set_request(transfer, L, first)) return -EINVAL;
  if (curl_multi_add_handle(transfer->client->multi, transfer->easy)) return -ENOMEM;
  ml_client_schedule(transfer->client);
  return 0;
}

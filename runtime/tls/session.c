/* One connection's TLS, as a codec. OpenSSL sees only the core's wire, and never a socket. */
#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "io/codec.h"
#include "tls/tls.h"

typedef struct {
  SSL *ssl;
  ml_tls_context *context;
  const char *reason;
  int failure; /* 0, or what every later call returns */
  unsigned protocols_size;
  unsigned char protocols[]; /* for ALPN, each after its length */
} session;

static const unsigned NAME_RULES = X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS;

/* ---- The wire, as a BIO. ---- */

static int read_wire(BIO *bio, char *bytes, size_t size, size_t *count) {
  ml_wire *wire = BIO_get_data(bio);
  *count = wire->take(wire, bytes, size);
  BIO_clear_retry_flags(bio);
  if (*count == 0) BIO_set_retry_read(bio);
  return *count > 0;
}

static int write_wire(BIO *bio, const char *bytes, size_t size, size_t *count) {
  ml_wire *wire = BIO_get_data(bio);
  BIO_clear_retry_flags(bio);
  *count = size > 0 && wire->put(wire, bytes, size) ? size : 0;
  return *count == size;
}

static long control_wire(BIO *bio, int command, long number, void *pointer) {
  (void)bio, (void)number, (void)pointer;
  return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *wire_method; /* constant once made */

static void make_wire_method(void) {
  wire_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "moonloop");
  if (!wire_method) return;
  BIO_meth_set_read_ex(wire_method, read_wire);
  BIO_meth_set_write_ex(wire_method, write_wire);
  BIO_meth_set_ctrl(wire_method, control_wire);
}

static BIO *new_wire_bio(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_wire_method);
  return wire_method ? BIO_new(wire_method) : NULL;
}

/* ---- A server's choices. ---- */

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int choose_certificate(SSL *ssl, int *alert, void *data) {
  (void)alert, (void)data;
  const ml_tls_context *context = ((session *)SSL_get_app_data(ssl))->context;
  const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
  for (size_t i = 0; name && context->count > 1 && i < context->count; i++) {
    SSL_CTX *choice = context->choices[i];
    if (X509_check_host(SSL_CTX_get0_certificate(choice), name, 0, NAME_RULES, NULL) == 1)
      return SSL_set_SSL_CTX(ssl, choice) ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
  }
  return SSL_TLSEXT_ERR_OK;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_size, void *data) {
  (void)data;
  const session *self = SSL_get_app_data(ssl);
  if (self->protocols_size == 0) return SSL_TLSEXT_ERR_NOACK;
  int match = SSL_select_next_proto((unsigned char **)chosen, length, self->protocols,
                                    self->protocols_size, offered, offered_size);
  return match == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

void ml_tls_set_callbacks(SSL_CTX *choice) {
  SSL_CTX_set_tlsext_servername_callback(choice, choose_certificate);
  SSL_CTX_set_alpn_select_cb(choice, choose_protocol, NULL);
}

/* ---- The codec. ---- */

static void attach(void *data, ml_wire *wire) {
  BIO *bio = SSL_get_rbio(((session *)data)->ssl);
  BIO_set_data(bio, wire);
  BIO_set_init(bio, 1);
}

/* An error that another user of OpenSSL left in the queue would be taken for this call's. */
static bool begin_call(const session *self) {
  ERR_clear_error();
  return !self->failure;
}

/* What the codec returns, given what SSL_read or its like did. */
static ssize_t outcome(session *self, int result) {
  if (result > 0) return result;
  int error = SSL_get_error(self->ssl, result);
  if (error == SSL_ERROR_WANT_READ) return ML_CODEC_NEEDS_INPUT;
  if (error == SSL_ERROR_ZERO_RETURN) return 0;
  bool distrusts = ERR_GET_REASON(ERR_peek_last_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED;
  self->reason = ml_tls_take_reason();
  if (distrusts) self->reason = X509_verify_cert_error_string(SSL_get_verify_result(self->ssl));
  return self->failure = distrusts ? ML_CODEC_DISTRUSTS : ML_CODEC_FAILED;
}

static ssize_t handshake(void *data) {
  session *self = data;
  if (!begin_call(self)) return self->failure;
  ssize_t result = outcome(self, SSL_do_handshake(self->ssl));
  if (result != 0) return result > 0 ? 0 : result;
  self->reason = "the peer gave up the handshake";
  return self->failure = ML_CODEC_FAILED;
}

static ssize_t decode(void *data, char *bytes, size_t size) {
  session *self = data;
  return begin_call(self) ? outcome(self, SSL_read(self->ssl, bytes, (int)size)) : self->failure;
}

static ssize_t encode(void *data, const char *bytes, size_t size) {
  session *self = data;
  ssize_t count = begin_call(self) ? outcome(self, SSL_write(self->ssl, bytes, (int)size)) : 0;
  return count == 0 ? ML_CODEC_FAILED : count;
}

static void end(void *data) {
  session *self = data;
  if (begin_call(self) && SSL_shutdown(self->ssl) < 0) ERR_clear_error();
}

static size_t copy(char *text, size_t size, const void *fact, size_t length) {
  if (length == 0 || length > size) return 0;
  memcpy(text, fact, length);
  return length;
}

static size_t describe_subject(const X509 *certificate, char *text, size_t size) {
  BIO *memory = certificate ? BIO_new(BIO_s_mem()) : NULL;
  if (!memory) return 0;
  char *subject = NULL;
  unsigned long format = XN_FLAG_RFC2253 & ~(unsigned long)ASN1_STRFLGS_ESC_MSB; /* in UTF-8 */
  bool printed = X509_NAME_print_ex(memory, X509_get_subject_name(certificate), 0, format) > 0;
  size_t length = printed ? (size_t)BIO_get_mem_data(memory, &subject) : 0;
  length = copy(text, size, subject, length);
  BIO_free(memory);
  return length;
}

static size_t describe_failure(const session *self, char *text, size_t size) {
  if (!self->failure) return 0;
  const char *what =
      self->failure == ML_CODEC_DISTRUSTS ? "the peer's certificate was refused" : "TLS failed";
  return snprintf(text, size, "%s: %s", what, self->reason) > 0 ? strlen(text) : 0;
}

static size_t describe(void *data, const char *name, char *text, size_t size) {
  const session *self = data;
  const SSL *ssl = self->ssl;
  if (strcmp(name, "failure") == 0) return describe_failure(self, text, size);
  if (strcmp(name, "peer_subject") == 0)
    return describe_subject(SSL_get0_peer_certificate(ssl), text, size);
  if (strcmp(name, "alpn") == 0) {
    const unsigned char *protocol;
    unsigned length;
    SSL_get0_alpn_selected(ssl, &protocol, &length);
    return copy(text, size, protocol, length);
  }
  const char *fact = NULL;
  if (strcmp(name, "version") == 0) fact = SSL_get_version(ssl);
  if (strcmp(name, "cipher") == 0) fact = SSL_get_cipher_name(ssl);
  if (strcmp(name, "server_name") == 0) fact = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
  return fact ? copy(text, size, fact, strlen(fact)) : 0;
}

static void free_session(void *data) {
  session *self = data;
  SSL_free(self->ssl);
  ml_tls_drop_context(self->context);
  free(self);
}

static const ml_codec codec = {attach, handshake, decode, encode, end, describe, free_session};

/* ---- Making one. ---- */

/* An address is checked against the certificate's addresses, and SNI may not carry one. */
static bool set_host(SSL *ssl, const char *host, bool checks) {
  X509_VERIFY_PARAM *rules = SSL_get0_param(ssl);
  struct in6_addr address;
  if (inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1)
    return !checks || X509_VERIFY_PARAM_set1_ip_asc(rules, host);
  X509_VERIFY_PARAM_set_hostflags(rules, NAME_RULES);
  return SSL_set_tlsext_host_name(ssl, host) &&
         (!checks || X509_VERIFY_PARAM_set1_host(rules, host, 0));
}

typedef enum { NONE, OPTIONAL, CHAIN, FULL } verification;

static bool start(session *self, verification level, const char *host) {
  SSL *ssl = self->ssl = SSL_new(self->context->choices[0]);
  BIO *bio = ssl ? new_wire_bio() : NULL;
  if (!bio) return false;
  SSL_set_bio(ssl, bio, bio);
  int required = level == OPTIONAL ? 0 : SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
  SSL_set_verify(ssl, level == NONE ? SSL_VERIFY_NONE : SSL_VERIFY_PEER | required, NULL);
  if (self->context->is_server) {
    SSL_set_accept_state(ssl);
    return SSL_set_app_data(ssl, self);
  }
  SSL_set_connect_state(ssl);
  if (SSL_set_alpn_protos(ssl, self->protocols, self->protocols_size) != 0) return false;
  return *host ? set_host(ssl, host, level == FULL) : level != FULL;
}

static int offer_gc(lua_State *L) {
  ml_codec_offer *offer = lua_touserdata(L, 1);
  if (offer->session) offer->codec->free(offer->session);
  offer->session = NULL;
  return 0;
}

int ml_tls_new_session(lua_State *L) {
  static const char *const LEVELS[] = {"none", "optional", "chain", "full", NULL};
  verification level = (verification)luaL_checkoption(L, 2, NULL, LEVELS);
  size_t size;
  const char *protocols = luaL_checklstring(L, 3, &size), *host = luaL_optstring(L, 4, "");
  luaL_argcheck(L, size <= UINT16_MAX, 3, "too many protocols");
  ml_codec_offer *offer = ml_tls_new_userdata(L, ML_CODEC_OFFER, sizeof *offer, offer_gc);
  ml_tls_context *context = ml_tls_check_context(L, 1); /* after the last chance of a finalizer */
  session *self = calloc(1, sizeof *self + size);
  if (!self) return luaL_error(L, "not enough memory");
  *offer = (ml_codec_offer){ML_CODEC_VERSION, &codec, self};
  self->context = context;
  context->holds++;
  self->protocols_size = (unsigned)size;
  memcpy(self->protocols, protocols, size);
  ERR_clear_error();
  return start(self, level, host) ? 1 : luaL_error(L, "cannot start TLS: %s", ml_tls_take_reason());
}

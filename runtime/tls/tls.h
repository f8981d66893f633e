/* The optional module `moonloop.openssl`: a codec for the core's stream layer. */
#ifndef ML_TLS_H
#define ML_TLS_H

#include <lauxlib.h>
#include <openssl/ssl.h>
#include <stdbool.h>

/* What connections share: whom to trust, and which certificates to show. */
typedef struct {
  size_t holds; /* its userdata, and sessions */
  bool is_server;
  size_t count;
  SSL_CTX *choices[]; /* one for each certificate, or one without; the first is the default */
} ml_tls_context;

/* Raises unless the argument is a context. */
ml_tls_context *ml_tls_check_context(lua_State *L, int index);
void ml_tls_drop_context(ml_tls_context *context);

/* Empties OpenSSL's queue of errors, and returns the first one's reason, as static text. */
const char *ml_tls_take_reason(void);

/* Gives a server's SSL_CTX the callbacks that choose a certificate and a protocol. */
void ml_tls_set_callbacks(SSL_CTX *choice);

/* Pushes a zeroed userdata, whose metatable is registered as `name`. May raise a memory error. */
void *ml_tls_new_userdata(lua_State *L, const char *name, size_t size, lua_CFunction finalizer);

int ml_tls_new_session(lua_State *L);

#endif

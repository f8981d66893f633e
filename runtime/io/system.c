/* What the system knows beside sockets: the names of hosts and services, the time of day, and
 * whether a file has changed. */
#include <netdb.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "io/address.h"
#include "io/io.h"
#include "io/job.h"
#include "io/status.h"

typedef struct {
  ml_job job;
  ml_address address;
  int flags, error;
  char host[NI_MAXHOST], service[NI_MAXSERV];
} naming;

static void find_names(ml_job *job) {
  naming *self = (naming *)job;
  self->error = getnameinfo(&self->address.any, ml_address_size(&self->address), self->host,
                            sizeof self->host, self->service, sizeof self->service, self->flags);
}

static int push_names(lua_State *L, ml_job *job) {
  const naming *self = (naming *)job;
  if (self->error)
    return ml_push_status(L, lua_tostring(L, 1),
                          self->error == EAI_AGAIN ? UV_EAI_AGAIN : UV_EAI_FAIL);
  lua_pushstring(L, self->host);
  lua_pushstring(L, self->service);
  return 2;
}

/* names_of(host, port, [only_service]): the names of a numeric address and of a port. Each is a
 * numeral if it has no name. */
static int names_of(lua_State *L) {
  static const ml_job_kind kind = {.work = find_names, .push = push_names};
  ml_address address = ml_check_address(L, 1);
  naming *self = ml_job_new(L, &kind, sizeof *self);
  self->address = address;
  self->flags = lua_toboolean(L, 3) ? NI_NUMERICHOST : 0;
  return ml_job_await(L, &self->job);
}

/* service_port(name): its port in the machine's table of services, or nil. */
static int service_port(lua_State *L) {
  static const struct addrinfo hints = {.ai_family = AF_INET};
  struct addrinfo *found;
  if (getaddrinfo(NULL, ml_check_text(L, 1), &hints, &found) != 0) return 0;
  struct sockaddr_in address;
  memcpy(&address, found->ai_addr, sizeof address);
  freeaddrinfo(found);
  lua_pushinteger(L, ntohs(address.sin_port));
  return 1;
}

static int host_name(lua_State *L) {
  char name[UV_MAXHOSTNAMESIZE];
  size_t size = sizeof name;
  int status = uv_os_gethostname(name, &size);
  if (status < 0) return ml_push_status(L, "the host's name", status);
  lua_pushstring(L, name);
  return 1;
}

static int time_of_day(lua_State *L) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  lua_pushnumber(L, (double)now.tv_sec + (double)now.tv_nsec / 1e9);
  return 1;
}

static int file_stamp(lua_State *L) {
  struct stat info;
  if (stat(luaL_checkstring(L, 1), &info) < 0) return luaL_fileresult(L, 0, lua_tostring(L, 1));
  lua_pushfstring(L, "%I %I %I.%I", (lua_Integer)info.st_ino, (lua_Integer)info.st_size,
                  (lua_Integer)info.st_ctim.tv_sec, (lua_Integer)info.st_ctim.tv_nsec);
  return 1;
}

void ml_open_system(lua_State *L) {
  static const luaL_Reg functions[] = {{"names_of", names_of},     {"service_port", service_port},
                                       {"host_name", host_name},   {"time_of_day", time_of_day},
                                       {"file_stamp", file_stamp}, {NULL, NULL}};
  ml_add_functions(L, functions);
}

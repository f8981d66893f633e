/* The calls that Linux has and POSIX lacks. A port replaces platform.c, and the files that are
 * built on a facility of Linux: fs_watch.c (inotify), http/client.c (epoll), thread/bell.c
 * (eventfd) and thread/brake.c (a timer that signals one thread). Some constants in socket_calls.c
 * and http/transfer.c are Linux's too, and launch.c uses two extensions of posix_spawn. */
#ifndef ML_PLATFORM_H
#define ML_PLATFORM_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <uv.h>

/* Like socket, accept, pipe and dup2, errno included. What they make is closed on exec from the
 * start, since another thread may be spawning a child. The sockets are also non-blocking. */
int ml_os_socket(int family, int type);
int ml_os_accept(int listener, struct sockaddr *peer, socklen_t *size);
int ml_os_pipe(int ends[2]);
int ml_os_dup2(int from, int to);

/* Sets the idle seconds before TCP's first keep-alive probe. */
void ml_os_set_keepalive_delay(int fd, int seconds);

/* Bytes that TCP has been given and the peer has not acknowledged. 0 if the system cannot tell. */
uint64_t ml_os_unacknowledged(int fd);

/* Whether the process group has members, and all are dead. False if the system cannot tell. */
bool ml_os_has_only_zombies(pid_t group);

void ml_os_name_thread(pthread_t thread, const char *name);

#endif

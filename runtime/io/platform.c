/* platform.h for Linux. */
#include "io/platform.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#ifndef __linux__
#error "moonloop runs only on Linux: platform.h says what a port needs"
#endif

int ml_os_socket(int family, int type) {
  return socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int ml_os_accept(int listener, struct sockaddr *peer, socklen_t *size) {
  return accept4(listener, peer, size, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

int ml_os_pipe(int ends[2]) { return pipe2(ends, O_CLOEXEC); }

int ml_os_dup2(int from, int to) { return dup3(from, to, O_CLOEXEC); }

void ml_os_set_keepalive_delay(int fd, int seconds) {
  setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
}

uint64_t ml_os_unacknowledged(int fd) {
  int count = 0;
  return ioctl(fd, TIOCOUTQ, &count) == 0 ? (uint64_t)count : 0;
}

static bool is_zombie(pid_t pid) {
  char text[128];
  (void)snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
  FILE *file = fopen(text, "re");
  if (!file) return false;
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  (void)fclose(file);
  const char *name_end = strrchr(text, ')');
  return name_end && strncmp(name_end, ") Z", 3) == 0;
}

bool ml_os_has_only_zombies(pid_t group) {
  DIR *processes = opendir("/proc");
  if (!processes) return false;
  bool saw_zombie = false, saw_other = false;
  for (const struct dirent *entry; !saw_other && (entry = readdir(processes));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    if (pid > 0 && getpgid(pid) == group) *(is_zombie(pid) ? &saw_zombie : &saw_other) = true;
  }
  closedir(processes);
  return saw_zombie && !saw_other;
}

void ml_os_name_thread(pthread_t thread, const char *name) { pthread_setname_np(thread, name); }

/* Two things that ThreadSanitizer must see, and which the system's libuv and Lua do behind its
 * back. */
#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __SANITIZE_THREAD__

/* libuv closes by number, so each reuse of a descriptor on another thread would count as a race. */
long syscall(long number, ...) {
  long words[6];
  va_list arguments;
  va_start(arguments, number);
  for (int i = 0; i < 6; i++) words[i] = va_arg(arguments, long);
  va_end(arguments);
  if (number == SYS_close) return close((int)words[0]);
  long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
  return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

/* A fortified Lua yields by this, which would leave its frames on the sanitizer's own stack. */
void __longjmp_chk(jmp_buf target, int value) { _longjmp(target, value); }

#endif

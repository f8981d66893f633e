#include "host/command_state.h"

#include "core/compat.h"

#ifdef ML_MIMALLOC
#include <mimalloc.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

/* Half the cost of making very many tasks is the system's, in page faults. So mimalloc gets address
 * space that may have huge pages, except at its start, where their rounding would show. */
static void offer_huge_pages(void) {
  enum { SPACE = 1 << 30, ALIGNMENT = 64 << 20, SMALL_PAGES = 32 << 20 };
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *space = mmap(NULL, SPACE + ALIGNMENT, PROT_NONE, flags, -1, 0);
  if (space == MAP_FAILED) return;
  space += -(uintptr_t)space % ALIGNMENT;
  madvise(space + SMALL_PAGES, SPACE - SMALL_PAGES, MADV_HUGEPAGE);
  mi_manage_os_memory(space, SPACE, false, false, true, -1);
}

static void *allocate(void *data, void *block, size_t old_size, size_t size) {
  (void)old_size;
  mi_heap_t *heap = data;
  if (size > 0) return block ? mi_heap_realloc(heap, block, size) : mi_heap_malloc(heap, size);
  mi_free(block);
  return NULL;
}

/* Only luaL_newstate, which picks its own allocator, installs Lua's warning function. */
typedef struct {
  bool is_on, is_midline;
} warnings;

static void warn(void *data, const char *text, int continues) {
  warnings *state = data;
  if (!state->is_midline && !continues && *text == '@') {
    if (strcmp(text, "@on") == 0) state->is_on = true;
    if (strcmp(text, "@off") == 0) state->is_on = false;
    return;
  }
  if (state->is_on)
    (void)fprintf(stderr, "%s%s%s", state->is_midline ? "" : "Lua warning: ", text,
                  continues ? "" : "\n");
  state->is_midline = continues;
}

lua_State *ml_new_command_state(void) {
  static warnings state;
  offer_huge_pages();
  lua_State *L = ml_new_state(allocate, mi_heap_get_default());
  if (L) lua_setwarnf(L, warn, &state);
  return L;
}
#else
lua_State *ml_new_command_state(void) { return ml_new_default_state(); }
#endif

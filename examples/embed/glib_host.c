/* moonloop as a source in GLib's main loop, and so in a GTK program. The script gets a C function
 * that awaits one of GLib's timers.
 *
 *   glib_host examples/embed/errands.lua */
#include <glib.h>
#include <lauxlib.h>
#include <lualib.h>
#include <moonloop.h>

typedef struct {
  GSource base;
  moonloop *loop;
} loop_source;

static gboolean prepare(GSource *source, gint *milliseconds) {
  double seconds = moonloop_timeout(((loop_source *)source)->loop);
  *milliseconds = seconds < 0 ? -1 : (gint)MIN(seconds * 1000 + 1, G_MAXINT);
  return seconds == 0;
}

/* GLib looks at the descriptor itself. */
static gboolean check(GSource *source) {
  return moonloop_timeout(((loop_source *)source)->loop) == 0;
}

/* The source's callback is for when no work is left. */
static gboolean dispatch(GSource *source, GSourceFunc on_idle, gpointer data) {
  if (moonloop_tick(((loop_source *)source)->loop, 0.005) > 0) return G_SOURCE_CONTINUE;
  return on_idle(data);
}

static GSource *loop_source_new(moonloop *loop) {
  static GSourceFuncs functions = {.prepare = prepare, .check = check, .dispatch = dispatch};
  GSource *source = g_source_new(&functions, sizeof(loop_source));
  ((loop_source *)source)->loop = loop;
  g_source_add_unix_fd(source, moonloop_fd(loop), G_IO_IN);
  return source;
}

static gboolean complete(gpointer completer) {
  moonloop_complete(completer, NULL, NULL, NULL);
  return G_SOURCE_REMOVE;
}

/* glib_sleep(milliseconds) */
static int glib_sleep(lua_State *L) {
  lua_Integer milliseconds = luaL_checkinteger(L, 1);
  luaL_argcheck(L, milliseconds >= 0 && milliseconds <= G_MAXUINT, 1, "out of range");
  g_timeout_add((guint)milliseconds, complete, moonloop_new_completer(L, NULL, NULL));
  return moonloop_await(L, -1, 0, NULL);
}

static gboolean quit(gpointer main_loop) {
  g_main_loop_quit(main_loop);
  return G_SOURCE_REMOVE;
}

int main(int argc, char **argv) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  lua_register(L, "glib_sleep", glib_sleep);
  moonloop *loop = moonloop_open(L, NULL);
  if (!loop) return 1;
  if (luaL_loadfile(L, argc > 1 ? argv[1] : NULL) != LUA_OK) {
    g_printerr("%s\n", lua_tostring(L, -1));
    lua_close(L);
    return 1;
  }
  moonloop_create_task(L, 0);

  GMainLoop *main_loop = g_main_loop_new(NULL, FALSE);
  GSource *source = loop_source_new(loop);
  g_source_set_callback(source, quit, main_loop, NULL);
  g_source_attach(source, NULL);
  g_main_loop_run(main_loop);
  g_source_unref(source);
  g_main_loop_unref(main_loop);

  gboolean succeeded = moonloop_state(L, -1) == MOONLOOP_SUCCEEDED;
  lua_close(L);
  return !succeeded;
}

/* Images for Lua. Both functions have the SDL_Renderer as their upvalue. */
#ifndef IMAGE_H
#define IMAGE_H

#include <SDL.h>
#include <lauxlib.h>

/* host.load_image(path): awaits a thread, and returns the image, its width and its height. */
int image_load(lua_State *L);

/* host.draw(image, x, y, left, width): draws those columns of the image. */
int image_draw(lua_State *L);

static inline int check_pixels(lua_State *L, int index) {
  lua_Number pixels = luaL_checknumber(L, index);
  luaL_argcheck(L, pixels > -1e6 && pixels < 1e6, index, "out of range");
  return (int)SDL_floor(pixels);
}

#endif

-- `make install`, and C hosts that are built on what it installs.
local lu = require "luaunit"
local new_site = require "install.site"
local support = require "support"

local ERRANDS = "waited for a timer, a file job, a child\n"
local USE_PREFIX =
  "export PKG_CONFIG_PATH=$SITE/prefix/lib/pkgconfig; embed=moonloop/examples/embed\n"

-- The tests share one installation. It is staged and then moved, as a package's would be.
local site = new_site()
site:run([[
make -C moonloop install CFLAGS=-O0 PREFIX=$SITE/prefix DESTDIR="$SITE/a stage"
test ! -e prefix
mv "a stage$SITE/prefix" prefix
rm -r moonloop/build
]])

TestInstall = {}

function TestInstall.test_nothing_lands_outside_the_prefix()
  lu.assertEquals(site:run("find 'a stage' ! -type d"), "")
end

function TestInstall.test_the_command_and_the_module_run()
  site:run("diff -r moonloop/lua/moonloop prefix/share/lua/5.4/moonloop")
  site:expect_examples_to_run(
    "prefix/bin/moonloop -E",
    "export LUA_PATH='prefix/share/lua/5.4/?.lua;prefix/share/lua/5.4/?/init.lua' "
      .. "LUA_CPATH='prefix/lib/lua/5.4/?.so'"
  )
end

function TestInstall.test_pkg_config_has_the_version_of_the_command()
  local version = site:run("prefix/bin/moonloop -v"):match("^moonloop (%S+)")
  lu.assertEquals(site:run(USE_PREFIX .. "pkg-config --modversion moonloop"), version .. "\n")
end

function TestInstall.test_a_host_links_the_shared_library_through_pkg_config()
  local output = site:run(USE_PREFIX .. [[
cc $embed/frame_loop.c $(pkg-config --cflags --libs moonloop lua5.4) -o shared
readelf -d shared | grep -q libmoonloop.so.0
LD_LIBRARY_PATH=prefix/lib ./shared $embed/errands.lua
]])
  lu.assertEquals(output, ERRANDS)
end

function TestInstall.test_a_host_links_the_static_library()
  local output = site:run(USE_PREFIX .. [[
cc $embed/frame_loop.c "$(pkg-config --variable=libdir moonloop)/libmoonloop.a" \
  $(pkg-config --cflags moonloop) $(pkg-config --cflags --libs libuv lua5.4) -lm -o static
./static $embed/errands.lua
]])
  lu.assertEquals(output, ERRANDS)
end

function TestInstall.test_a_cmake_project_finds_it()
  site:run("cmake -S moonloop/examples/embed -B cmake -DCMAKE_PREFIX_PATH=$SITE/prefix")
  site:run("cmake --build cmake")
  lu.assertEquals(site:run("cmake/frame_loop moonloop/examples/embed/errands.lua"), ERRANDS)
end

function TestInstall.test_what_is_missing_is_named_by_its_package()
  for setting, package in pairs {
    ["UV_LIBS=-labsent"] = "libuv1-dev",
    ["LUA_CFLAGS=-nostdinc"] = "liblua5.4-dev",
    ["CC=absent"] = "gcc",
    ["LUA=absent build/builtins.inc"] = "package lua5.4",
  } do
    site:expect_failure("cd moonloop; rm -rf build; make " .. setting, package)
  end
end

-- support.main exits through lua_close, which closes this.
local _ <close> = site
support.main()

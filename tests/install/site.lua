-- A temporary folder that has a copy of the source in moonloop/, for an installation to be tried.
local lu = require "luaunit"
local support = require "support"

local Site = {}
Site.__index = Site

-- Nothing of the checkout, or of the make that runs the tests, may reach an installation.
local ISOLATE =
  "unset LUA_PATH LUA_CPATH MAKELEVEL MFLAGS; export MAKEFLAGS=-j2 HOME=$PWD SITE=$PWD"

--- Runs shell commands in the folder, which they know as $SITE, until one fails.
function Site:try(commands)
  return support.shell(("set -e; cd %s; %s\n%s"):format(self.folder.path, ISOLATE, commands))
end

--- The same, but they must succeed. Returns their output.
function Site:run(commands)
  local result = self:try(commands)
  lu.assertEquals(result.code, 0, commands .. "\n" .. result.stdout .. result.stderr)
  return result.stdout
end

function Site:expect_failure(commands, cause)
  local result = self:try(commands)
  lu.assertNotEquals(result.code, 0, commands)
  lu.assertStrContains(result.stderr, cause)
end

--- Runs the examples under the command and under stock Lua, after the shell commands `setup`.
function Site:expect_examples_to_run(command, setup)
  for _, interpreter in ipairs { command, setup .. "; lua5.4" } do
    lu.assertStrContains(self:run(interpreter .. " moonloop/examples/order.lua"), "future value\n")
    lu.assertEquals(
      self:run(interpreter .. " moonloop/tests/install/fetch_securely.lua"),
      "fetched\n"
    )
  end
end

function Site:__close()
  local _ <close> = self.folder
end

return function()
  local site = setmetatable({ folder = support.folder() }, Site)
  local source = support.quote(support.shell("pwd").stdout:sub(1, -2))
  site:run(
    "mkdir moonloop; tar -C "
      .. source
      .. " -c --exclude=./build --exclude=./.git . | tar -C moonloop -x"
  )
  return site
end

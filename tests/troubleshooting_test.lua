-- Runs the programs of docs/troubleshooting.md, and compares what they print with the page.
local children = require "children"
local lu = require "luaunit"
local support = require "support"

local PAGE = support.read_file("docs/troubleshooting.md")

local function without_times(text)
  return (text:gsub("[%d.]+( m?s%f[%A])", "N%1"))
end

-- Saves the page's program in the folder. Returns the shell's command, and what the page shows.
local function prepare(folder, name)
  local source, words, shown =
    PAGE:match("```lua\n(%-%- " .. name .. "\n.-)```%s*```console\n%$ moonloop (.-)\n(.-)```")
  support.write_file(folder.path .. "/" .. name, source)
  return ("cd %s && exec %s %s"):format(folder.path, support.command, words), without_times(shown)
end

TestGuide = children.suite()

function TestGuide.test_a_lock_order_deadlock()
  local folder <close> = support.folder()
  local command, shown = prepare(folder, "bank.lua")
  local child <close> = children.shell(command, { stderr = "stdout" })
  local printed = child.stdout:read("L") .. "^\\\n"
  children.await(function()
    return children.state(child.pid) == "S"
  end)
  child:kill("SIGQUIT")
  printed = printed .. child.stdout:read("L")
  child:kill("SIGTERM")
  lu.assertEquals(without_times(printed .. child.stdout:read("a")), shown)
end

function TestGuide.test_a_starving_task()
  local folder <close> = support.folder()
  local command, shown = prepare(folder, "backup.lua")
  -- A busy machine can make other steps slow as well.
  lu.assertStrContains(without_times(support.shell(command).stderr), shown)
end

function TestGuide.test_a_forgotten_error()
  local folder <close> = support.folder()
  local command, shown = prepare(folder, "save.lua")
  local result = support.shell(command)
  lu.assertEquals(("%s$ echo $?\n%d\n"):format(result.stderr, result.code), shown)
end

support.main()

-- Runs a command, and runs it again whenever something changes under a folder. A run that is still
-- going is stopped first. Hidden files and editors' backups are ignored.
--
--   moonloop examples/rerun_on_change.lua src make test
local fs = require "moonloop.fs"
local ml = require "moonloop"
local process = require "moonloop.process"

-- One save makes several changes, and a checkout makes thousands.
local QUIET_SECONDS = 0.1

local folder, command = arg[1], { table.unpack(arg, 2) }
if #command == 0 then
  io.stderr:write("usage: rerun_on_change.lua FOLDER COMMAND...\n")
  os.exit(2)
end

local function say(text)
  io.stderr:write("[", text, "]\n")
end

local function is_ignored(path)
  return path:find("/%.[^/]*$") or path:find("~$")
end

local function run_command()
  local child <close>, message =
    process.spawn(command, { stdin = "null", stdout = "inherit", stderr = "inherit" })
  if not child then return say(message) end
  local exit = assert(child:wait())
  say(exit.code and "exited with " .. exit.code or "ended by " .. exit.signal)
end

ml.run(function()
  local watch <close> = assert(fs.watch(folder, { skip = is_ignored }))
  local next_change = watch:events()
  while true do
    local change = ml.task_group(function(group)
      group:create_task(run_command)
      local first = next_change()
      group:cancel() -- closes the child, which ends it and all that it started
      return first
    end)
    if not change then return say(folder .. " is gone") end
    say(change.path .. " " .. change.kind)
    repeat
    until not ml.try_timeout(QUIET_SECONDS, next_change)
  end
end)

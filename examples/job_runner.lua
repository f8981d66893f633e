-- Runs shell commands in parallel. Each line of output gets its job's number, a terminal gets a
-- progress line, and Ctrl-C ends every job with all that it started.
--
--   moonloop examples/job_runner.lua [-j JOBS] COMMAND...
--   moonloop examples/job_runner.lua -j 2 'make -C a' 'make -C b' 'make -C c'
local ml = require "moonloop"
local process = require "moonloop.process"
local signal = require "moonloop.signal"
local stdio = require "moonloop.stdio"

local ERASE_LINE = "\r\27[K"
local LONGEST_LINE = 64 * 1024

local commands, at_once = { ... }, 4
if commands[1] == "-j" then
  at_once = math.tointeger(tonumber(commands[2] or "") or 0) or 0
  commands = { table.unpack(commands, 3) }
end
if #commands == 0 or at_once < 1 then
  io.stderr:write("usage: job_runner.lua [-j JOBS] COMMAND...\n")
  os.exit(2)
end

local running, succeeded, failed = 0, 0, 0
local has_terminal = stdio.stdout:is_terminal()

--- In one write, so that the text of two jobs is never mixed.
local function show(text)
  if has_terminal then
    local progress = ("%d/%d done, %d running"):format(succeeded + failed, #commands, running)
    text = ERASE_LINE .. text .. progress
  end
  stdio.stdout:write(text)
end

local function relay(output, prefix)
  output:set_limit(LONGEST_LINE)
  while true do
    local line, _, code = output:read()
    if code == "EMSGSIZE" then line = output:read_some(LONGEST_LINE) end
    if not line then return end
    show(prefix .. line .. "\n")
  end
end

--- Returns why the job failed, if it did.
local function run_command(command, prefix)
  local child <close>, message = process.spawn(
    { "sh", "-c", command },
    { stdin = "null", stderr = "stdout" }
  )
  if not child then return message end
  relay(child.stdout, prefix)
  local exit = assert(child:wait())
  if exit.code ~= 0 then return exit.signal or "exit code " .. exit.code end
end

local function run_job(number)
  local prefix = ("[%d] "):format(number)
  running = running + 1
  show("")
  local problem = run_command(commands[number], prefix)
  running = running - 1
  if problem then
    failed = failed + 1
  else
    succeeded = succeeded + 1
  end
  show(problem and ("%sfailed: %s\n"):format(prefix, problem) or "")
end

local status = ml.run(function()
  local numbers = {}
  for number = 1, #commands do
    numbers[number] = number
  end
  -- SIGPIPE too, so that `| head` leaves no job behind.
  local signals <close> = signal.watch("SIGINT", "SIGTERM", "SIGHUP", "SIGPIPE")
  local _, interruption = ml.race {
    function()
      ml.map(numbers, run_job, { limit = at_once })
    end,
    function()
      return signals:wait()
    end,
  }
  local summary = ("%d succeeded, %d failed"):format(succeeded, failed)
  if interruption then
    local unfinished = #commands - succeeded - failed
    summary = ("%s, %d stopped by %s"):format(summary, unfinished, interruption)
  end
  stdio.stdout:write(has_terminal and ERASE_LINE or "", summary, "\n")
  return succeeded == #commands and 0 or 1
end)

os.exit(status, true)

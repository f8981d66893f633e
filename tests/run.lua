-- Usage: run.lua INTERPRETER FILE...
-- Runs each luaunit file in a process of its own, under a time limit, and adds up the results.
local SECONDS_PER_FILE = 300

local interpreter, passed, failed = arg[1], 0, 0

for i = 2, #arg do
  local command = ("timeout -k 5 %d %s %s 2>&1 </dev/null"):format(SECONDS_PER_FILE, interpreter, arg[i])
  local process = assert(io.popen(command))
  local output = process:read("a")
  local exited_well, how, code = process:close()
  local ran, successes = output:match("\nRan (%d+) tests? in [^,]*, (%d+) success")
  ran, successes = tonumber(ran) or 0, tonumber(successes) or 0
  local failures = ran - successes
  -- A crash, a leak found at exit and a file without tests each count as one failure.
  if failures == 0 and (not exited_well or ran == 0) then failures = 1 end
  passed, failed = passed + successes, failed + failures
  if failures > 0 then
    print(("FAIL %s (%s %d)\n%s"):format(arg[i], how, code, output))
  else
    print(("ok   %s (%d)"):format(arg[i], successes))
  end
  io.stdout:flush()
end

print(("%d passed, %d failed"):format(passed, failed))
os.exit(failed == 0 and passed > 0)

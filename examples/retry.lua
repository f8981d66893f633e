-- Retries with backoff. Each attempt has a time limit, and one deadline covers them all.
--
--   moonloop examples/retry.lua [DEADLINE]
local ml = require "moonloop"

--- Calls `attempt()` until it returns a true value, and returns its results. Raising, returning
--- `nil, message` and running over `attempt_timeout` each count as a failure. After `deadline`
--- seconds it returns `nil, message, "ETIMEDOUT"`, in the middle of an attempt or a pause too.
local function retry(policy, attempt)
  local last_problem = "no attempt finished"

  local function keep_trying()
    local pause = policy.first_pause
    while true do
      -- Unlike pcall, ml.try lets the deadline and the caller's cancellation through.
      local outcome = table.pack(ml.try(ml.timeout, policy.attempt_timeout, attempt))
      if outcome[1] and outcome[2] then return table.unpack(outcome, 2, outcome.n) end
      last_problem = outcome[2] or outcome[3] or "no result"
      if policy.on_failure then policy.on_failure(last_problem) end
      -- The random part keeps clients that failed together from coming back together.
      ml.sleep(pause * (1 - (policy.jitter or 0) * math.random()))
      pause = math.min(pause * 2, policy.longest_pause)
    end
  end

  local results = table.pack(ml.try_timeout(policy.deadline, keep_trying))
  if results[1] then return table.unpack(results, 1, results.n) end
  return nil, ("%s (last failure: %s)"):format(results[2], last_problem), results[3]
end

-- The demonstration: a service that fails in each of those ways before it answers.

local attempts = 0

local function fetch_report()
  attempts = attempts + 1
  if attempts == 1 then return nil, "connection refused" end
  if attempts == 2 then ml.sleep(math.huge) end
  if attempts == 3 then error("malformed reply", 0) end
  return "42 orders"
end

local deadline = tonumber(arg[1] or 5)
if not deadline then
  io.stderr:write("usage: retry.lua [DEADLINE]\n")
  os.exit(2)
end

local report, message = ml.run(retry, {
  deadline = deadline,
  attempt_timeout = 0.3,
  first_pause = 0.1,
  longest_pause = 2,
  jitter = 0.25,
  on_failure = function(problem)
    print(("attempt %d failed: %s"):format(attempts, problem))
  end,
}, fetch_report)

if not report then
  io.stderr:write("gave up: ", message, "\n")
  os.exit(1)
end
print(("attempt %d gave: %s"):format(attempts, report))

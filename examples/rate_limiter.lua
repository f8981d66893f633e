-- A token bucket that any number of tasks share. It serves them in order, needs no background
-- task, and charges nothing to one that gives up.
--
--   moonloop examples/rate_limiter.lua
local ml = require "moonloop"

local RateLimiter = {}
RateLimiter.__index = RateLimiter

--- Allows `rate` tokens a second on average, and `burst` at once after a quiet spell.
function RateLimiter.new(rate, burst)
  assert(rate > 0 and burst > 0, "the rate and the burst must be positive")
  local limiter = { rate = rate, burst = burst, empty_at = -math.huge, line = ml.Lock() }
  return setmetatable(limiter, RateLimiter)
end

--- Waits until `cost` tokens (1 by default) are there, and takes them.
function RateLimiter:take(cost)
  cost = cost or 1
  assert(cost >= 0 and cost <= self.burst, "the cost must be between 0 and the burst")
  -- The lock is fair, so cheap calls cannot starve a dear one.
  local _ <close> = self.line:acquire()
  -- The bucket holds what has dripped in since `empty_at`, up to the burst.
  local empty_at = math.max(self.empty_at, ml.time() - self.burst / self.rate)
  local ready_at = empty_at + cost / self.rate
  if ready_at > ml.time() then ml.sleep_until(ready_at) end
  self.empty_at = ready_at -- only now, so that a cancelled sleep has taken nothing
end

-- The demonstration: calls to a service that allows ten a second, in bursts of three.

ml.run(function()
  local limiter, started = RateLimiter.new(10, 3), ml.time()

  local function call(request)
    local _, problem = ml.try_timeout(request.patience or 5, limiter.take, limiter, request.cost)
    print(("%.2f s  %s: %s"):format(ml.time() - started, request.name, problem or "sent"))
  end

  ml.map({
    { name = "search 1" },
    { name = "search 2" },
    { name = "search 3" },
    { name = "export", cost = 3 },
    { name = "preview", cost = 2, patience = 0.35 },
    { name = "search 4" },
    { name = "search 5" },
  }, call)

  ml.sleep(0.5) -- long enough for five tokens, but the bucket holds three
  ml.map({ { name = "backup", cost = 3 }, { name = "search 6" } }, call)
end)

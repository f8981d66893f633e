-- sleep is only a Future and a timer: this one orders events exactly as ml.sleep does.
local ml = require "moonloop"

local function sleep(delay, ...)
  if delay <= 0 then
    coroutine.yield()
    return ...
  end
  local future = ml.Future()
  local timer = ml.get_running_loop():call_later(delay, future.set_result, future, ...)
  -- If the task is cancelled, the timer must not stay behind.
  local _ <close> = setmetatable({}, {
    __close = function()
      timer:cancel()
    end,
  })
  return future:await()
end

local function trace(sleep_with)
  local loop, events = ml.get_running_loop(), {}
  local function sleeper(name, delay)
    for lap = 1, 2 do
      table.insert(events, sleep_with(delay, name .. lap))
    end
  end
  local slow = ml.create_task(sleeper, "slow", 2)
  ml.create_task(sleeper, "quick", 1)
  ml.create_task(sleeper, "busy", 0)
  loop:call_later(2, table.insert, events, "timer")
  slow:await()
  return table.concat(events, " ")
end

-- In virtual time the sleeps take no real time, and equal deadlines are exactly equal.
ml.get_loop():set_virtual_time(true)
print("built in:", ml.run(trace, ml.sleep))
print("handmade:", ml.run(trace, sleep))
ml.get_loop():set_virtual_time(false)

return sleep

-- Making a callback API awaitable: by hand with a Future, then with ml.wrap.
local ml = require "moonloop"

local MOONS = { Earth = 1, Mars = 2 }

-- The API to bridge. It answers later, with callback(problem) or callback(nil, count).
local function count_moons(planet, callback)
  local problem = not MOONS[planet] and "unknown planet: " .. planet or nil
  return ml.get_loop():call_later(0.01, callback, problem, MOONS[planet])
end

local function await_moons(planet)
  local answer = ml.Future()
  count_moons(planet, function(problem, count)
    if problem then
      answer:set_exception(problem)
    else
      answer:set_result(count)
    end
  end)
  return answer:await()
end

-- This returns the callback's arguments, and withdraws the request if the wait is cancelled.
local wrapped = ml.wrap(count_moons, function(request)
  request:cancel()
  print("request withdrawn")
end)

ml.run(function()
  print("Mars", await_moons("Mars"))
  print("Vulcan", pcall(await_moons, "Vulcan"))
  print("Earth", wrapped("Earth"))

  local impatient = ml.create_task(wrapped, "Mars")
  ml.sleep(0)
  impatient:cancel()
end)

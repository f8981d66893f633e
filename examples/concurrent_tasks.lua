-- Three tasks wait at the same time, so breakfast takes as long as its slowest part.
local ml = require "moonloop"

local function prepare(dish, seconds)
  print("start  " .. dish)
  ml.sleep(seconds)
  print(("ready  %s, after %.1f s"):format(dish, seconds))
  return dish
end

ml.run(function()
  local started = ml.time()
  local eggs = ml.create_task(prepare, "eggs", 0.6)
  local toast = ml.create_task(prepare, "toast", 0.2)
  local tea = ml.create_task(prepare, "tea", 0.4)
  print(("served %s, %s and %s"):format(eggs:await(), toast:await(), tea:await()))
  print(("1.2 s of waiting took %.1f s"):format(ml.time() - started))
end)

-- Two workers against one, how late a 10 ms timer is meanwhile, and what a small job costs.
--
--   moonloop tests/bench/workers.lua [ROUNDS]
local ml = require "moonloop"
local thread = require "moonloop.thread"

local ROUNDS, JOBS, STEPS = math.tointeger(arg[1] or 5), 8, 20000000
local PERIOD, SMALL_JOBS = 0.01, 10000

local function compute(steps)
  local state = 1
  for step = 1, steps do
    state = (state * 31 + step) % 1000003
  end
  return state
end

local function percentile(samples, fraction)
  table.sort(samples)
  return samples[math.max(1, math.ceil(#samples * fraction))]
end

local function seconds_for(fn, ...)
  local start = ml.time()
  fn(...)
  return ml.time() - start
end

local function run_jobs(pool, steps)
  ml.task_group(function(group)
    for _ = 1, JOBS do
      group:create_task(pool.run, pool, compute, steps)
    end
  end)
end

local function record_lateness(samples)
  while true do
    samples[#samples + 1] = seconds_for(ml.sleep, PERIOD) - PERIOD
  end
end

ml.run(function()
  local seconds, lateness = { {}, {} }, { {}, {} }
  for round = 1, ROUNDS do
    for size = 1, 2 do
      local pool <close> = thread.Pool(size)
      run_jobs(pool, 1) -- starts the workers
      local timer = ml.create_task(record_lateness, lateness[size])
      seconds[size][round] = seconds_for(run_jobs, pool, STEPS)
      timer:cancel()
    end
  end
  for size, late in ipairs(lateness) do
    print(
      ("%d worker(s): %.3f s; timer late by %.2f ms (median), %.2f (99%%), %.2f (most)"):format(
        size,
        percentile(seconds[size], 0.5),
        percentile(late, 0.5) * 1e3,
        percentile(late, 0.99) * 1e3,
        percentile(late, 1) * 1e3
      )
    )
  end
  print(("speed-up: %.2f"):format(percentile(seconds[1], 0.5) / percentile(seconds[2], 0.5)))
  print(("first job: %.2f ms"):format(seconds_for(thread.run, compute, 1) * 1e3))
  local total = seconds_for(function()
    for _ = 1, SMALL_JOBS do
      thread.run(compute, 1)
    end
  end)
  print(("small job: %.0f microseconds"):format(total / SMALL_JOBS * 1e6))
end)

-- A pool of workers behind a bounded queue. When they fall behind, the producer waits, so memory
-- stays small however many jobs there are.
--
--   moonloop examples/worker_pool.lua [JOBS [WORKERS]]
local ml = require "moonloop"

--- Calls `produce(submit)`, and `work(job)` in one of the workers for each job submitted. Returns
--- when all are done. An error on either side cancels everything else, and is raised here.
local function run_pool(options, produce, work)
  local jobs = ml.Queue(options.backlog)
  ml.task_group(function(group)
    for _ = 1, options.workers do
      group:create_task(function()
        for job in jobs:items() do
          work(job)
        end
      end)
    end
    produce(function(job)
      assert(jobs:put(job))
    end)
    jobs:close() -- each worker's loop ends once the queue is empty
  end)
end

-- The demonstration: uploads that take longer than finding the next photo does.

local count, workers = tonumber(arg[1] or 8), tonumber(arg[2] or 2)
if not (count and workers and workers >= 1) then
  io.stderr:write("usage: worker_pool.lua [JOBS [WORKERS]]\n")
  os.exit(2)
end

ml.run(function()
  local started = ml.time()
  local found, uploaded, most_ahead = 0, 0, 0

  local function find_photos(submit)
    for number = 1, count do
      submit { name = ("photo-%d.jpg"):format(number), megabytes = number % 3 + 1 }
      found = found + 1
      most_ahead = math.max(most_ahead, found - uploaded)
    end
  end

  local function upload(photo)
    ml.sleep(photo.megabytes / 10) -- stands for the network
    uploaded = uploaded + 1
    print(("%.1f s  uploaded %s"):format(ml.time() - started, photo.name))
  end

  run_pool({ workers = workers, backlog = workers }, find_photos, upload)
  print(("%d uploaded, never more than %d in memory"):format(uploaded, most_ahead))
end)

-- A hundred tasks raise one counter in Redis, over one pipelined connection.
--
--   moonloop examples/redis_counter.lua PORT KEY
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path

local ml = require "moonloop"
local redis = require "redis"

local port, key = math.tointeger(arg[1] or ""), arg[2]
if not (port and key) then
  io.stderr:write("usage: redis_counter.lua PORT KEY\n")
  os.exit(2)
end

ml.run(function()
  local client <close> = assert(redis.connect("127.0.0.1", port))
  ml.task_group(function(group)
    for _ = 1, 100 do
      group:create_task(function()
        for _ = 1, 100 do
          assert(client:call("INCR", key))
        end
      end)
    end
  end)
  print(key .. " is " .. assert(client:call("GET", key)))
end)

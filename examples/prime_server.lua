-- A server that uses every core. Each worker listens on the same port, and the system shares the
-- connections among them. Send a number on a line to learn how many primes there are up to it.
--
--   moonloop examples/prime_server.lua PORT [WORKERS]
local ml = require "moonloop"
local thread = require "moonloop.thread"

local port, count = math.tointeger(arg[1] or ""), math.tointeger(arg[2] or thread.cores)
if not (port and count and count > 0) then
  io.stderr:write("usage: prime_server.lua PORT [WORKERS]\n")
  os.exit(2)
end

-- This runs in a worker's own Lua state, so it uses none of the locals above.
local function serve(number, wanted_port, ports)
  local net = require "moonloop.net"
  local LARGEST = 10000000

  local function count_primes(limit)
    local is_composite, primes = {}, 0
    for candidate = 2, limit do
      if not is_composite[candidate] then
        primes = primes + 1
        for multiple = candidate * candidate, limit, candidate do
          is_composite[multiple] = true
        end
      end
    end
    return primes
  end

  local listener <close> = assert(net.listen("127.0.0.1", wanted_port, { reuse_port = true }))
  ports:put(listener:address().port)
  assert(listener:serve(function(client)
    for line in client:lines() do
      local limit = math.tointeger(tonumber(line) or 0.5)
      if limit and limit <= LARGEST then
        client:write(("%d primes, from worker %d\n"):format(count_primes(limit), number))
      else
        client:write(("error: send a whole number up to %d\n"):format(LARGEST))
      end
    end
  end))
end

ml.run(function()
  local pool <close>, ports = thread.Pool(count), thread.Channel()
  ml.task_group(function(group)
    for number = 1, count do
      group:create_task(pool.run, pool, serve, number, port, ports)
      port = ports:get() -- for port 0, the first worker's choice
    end
    print("listening on port " .. port)
    io.stdout:flush()
  end)
end)

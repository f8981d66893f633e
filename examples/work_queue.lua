-- A work queue that any number of machines share through a Redis stream. It uses lua-redis, a
-- library for blocking sockets, unchanged.
--
--   moonloop examples/work_queue.lua HOST PORT add SECONDS...         a job for each duration
--   moonloop examples/work_queue.lua HOST PORT work NAME [LEASE]      until no job is left
--
-- A worker renews its lease on each job that it is doing. When it dies, the lease runs out and
-- another worker takes the job over. So a job is done at least once, and may be started twice.
require("moonloop.luasocket").install()

-- Debian files lua-redis under older versions of Lua only.
package.path = package.path .. ";/usr/share/lua/5.3/?.lua"

local ml = require "moonloop"
local redis = require "redis"

local STREAM, GROUP, JOBS_AT_ONCE = "jobs", "workers", 4

for _, name in ipairs { "xack", "xadd", "xautoclaim", "xclaim", "xdel", "xgroup", "xlen" } do
  redis.commands[name] = redis.command(name:upper())
end
redis.commands.xreadgroup = redis.command("XREADGROUP")

local host, port, action, worker = arg[1], math.tointeger(arg[2] or ""), arg[3], arg[4]
local lease_seconds = action == "work" and tonumber(arg[5] or 5)
if not (port and worker and (action == "add" or lease_seconds)) then
  io.stderr:write("usage: work_queue.lua HOST PORT add SECONDS... | work NAME [LEASE]\n")
  os.exit(2)
end

local function say(what, id)
  print(("%s %s %s"):format(worker, what, id))
  io.stdout:flush()
end

--- Returns a job whose lease has run out, or else a new one, or nil after a while.
local function next_job(client)
  local lease_ms = math.ceil(lease_seconds * 1000)
  local cursor = "0-0"
  repeat
    local claimed = client:xautoclaim(STREAM, GROUP, worker, lease_ms, cursor, "COUNT", 1)
    if claimed[2][1] then return claimed[2][1], "took over" end
    cursor = claimed[1]
  until cursor == "0-0"
  local block_ms = math.min(lease_ms, 500)
  local streams =
    client:xreadgroup("GROUP", GROUP, worker, "COUNT", 1, "BLOCK", block_ms, "STREAMS", STREAM, ">")
  return streams and streams[1][2][1], "started"
end

--- The job runs beside the renewals. They are not cancelled, since that could close
--- the connection.
local function do_under_lease(client, id, seconds)
  ml.task_group(function(group)
    local job = group:create_task(ml.sleep, seconds) -- the real work goes here
    while true do
      ml.wait({ job }, { timeout = lease_seconds / 3 })
      if job:done() then return end
      client:xclaim(STREAM, GROUP, worker, 0, id, "JUSTID")
    end
  end)
end

--- One connection for each, since it blocks while it waits for a job.
local function work()
  local client = redis.connect(host, port)
  while client:xlen(STREAM) > 0 do
    local job, how = next_job(client)
    if job then
      local id, fields = job[1], job[2]
      say(how, id)
      do_under_lease(client, id, tonumber(fields[2]))
      client:transaction(function(together)
        together:xack(STREAM, GROUP, id)
        together:xdel(STREAM, id)
      end)
      say("finished", id)
    end
  end
end

ml.run(function()
  local client = redis.connect(host, port)
  local created, err = pcall(client.xgroup, client, "CREATE", STREAM, GROUP, 0, "MKSTREAM")
  if not (created or tostring(err):find("BUSYGROUP")) then error(err, 0) end
  if action == "add" then
    for i = 4, #arg do
      local seconds = assert(tonumber(arg[i]), "a job is a number of seconds")
      print(client:xadd(STREAM, "*", "seconds", seconds))
    end
    return
  end
  ml.task_group(function(group)
    for _ = 1, JOBS_AT_ONCE do
      group:create_task(work)
    end
  end)
end)

-- luv with bare callbacks, which is its fastest form.
local program = require "program"
local uv = require "luv"

local HOST, BLOCK = program.HOST, program.BLOCK
local cases, probes = {}, {}

local function listen(handler)
  local listener = uv.new_tcp()
  assert(listener:bind(HOST, 0))
  assert(listener:listen(128, function()
    local stream = uv.new_tcp()
    listener:accept(stream)
    stream:nodelay(true)
    handler(stream)
  end))
  return listener, listener:getsockname().port
end

--- Makes `count` connections in turn, and reads `size` bytes and the end from each.
local function converse(count, size, handler)
  local listener, port = listen(handler)
  local function connect()
    if count == 0 then return listener:close() end
    count = count - 1
    local stream, left = uv.new_tcp(), size
    stream:nodelay(true)
    stream:connect(HOST, port, function()
      stream:read_start(function(_, chunk)
        if chunk then
          left = left - #chunk
        else
          assert(left == 0)
          stream:close(connect)
        end
      end)
    end)
  end
  connect()
  uv.run()
end

function cases.connect(count)
  converse(count, 0, uv.close)
end

function cases.bulk(count)
  converse(1, count * #BLOCK, function(stream)
    local function send()
      if count == 0 then return stream:close() end
      count = count - 1
      stream:write(BLOCK, send)
    end
    send()
  end)
end

function cases.udp(count)
  local near, far = uv.new_udp(), uv.new_udp()
  far:bind(HOST, 0)
  local port = far:getsockname().port
  far:recv_start(function(_, data, from)
    if data then far:try_send(data, from.ip, from.port) end
  end)
  near:recv_start(function(_, data)
    if not data then return end
    count = count - 1
    if count > 0 then return near:try_send("ping", HOST, port) end
    near:close()
    far:close()
  end)
  near:try_send("ping", HOST, port)
  uv.run()
end

function cases.spawn(count)
  for _ = 1, count do
    local stdio, output, child = { nil, uv.new_pipe(), uv.new_pipe() }, "", nil
    child = uv.spawn("echo", { args = { "hello" }, stdio = stdio }, function()
      child:close()
    end)
    for i = 2, 3 do
      stdio[i]:read_start(function(_, chunk)
        if not chunk then return stdio[i]:close() end
        output = output .. chunk
      end)
    end
    uv.run()
    assert(output == "hello\n")
  end
end

function cases.thread_job(count)
  local done, work = 0, nil
  work = uv.new_work(function(number)
    return number * 2
  end, function(result)
    done = done + 1
    assert(result == done * 2)
    if done < count then work:queue(done + 1) end
  end)
  work:queue(1)
  uv.run()
end

function probes.lateness(milliseconds, count, busy)
  local timer, late = uv.new_timer(), {}
  for _ = 1, busy do
    uv.new_idle():start(function() end)
  end
  local function wait()
    uv.update_time()
    local start = uv.hrtime()
    timer:start(milliseconds, 0, function()
      late[#late + 1] = (uv.hrtime() - start) / 1e9 - milliseconds / 1000
      if #late < count then return wait() end
      uv.stop()
    end)
  end
  wait()
  uv.run()
  print(table.concat(late, " "))
end

function probes.echo()
  local _, port = listen(function(stream)
    stream:read_start(function(_, chunk)
      if not chunk then return stream:close() end
      stream:write(chunk)
    end)
  end)
  print(port)
  io.stdout:flush()
  uv.run()
end

program.main(cases, probes)

-- What the Lua programs share. run.lua says how they are called.
local program = { HOST = "127.0.0.1", BLOCK = ("x"):rep(65536) }

function program.input(size)
  return ("%s/%s%d"):format(os.getenv("BENCH_FOLDER"), arg[1], size)
end

--- Counts the lines of the `lines` row, with `open(path)` as the iterator's source.
function program.count_lines(count, open)
  for _ in open(program.input(count) .. "/text") do
    count = count - 1
  end
  assert(count == 0)
end

--- The `task` row, on moonloop or on its floor.
function program.spawn_and_await(count, runtime)
  local sleep = runtime.sleep
  local function body()
    sleep(0)
  end
  for _ = 1, count // 1000 do
    local tasks = {}
    for i = 1, 1000 do
      tasks[i] = runtime.create_task(body)
    end
    for i = 1, 1000 do
      tasks[i]:await()
    end
  end
end

--- The `luasocket` row, on either implementation.
function program.exchange_lines(count, socket)
  local listener = assert(socket.bind(program.HOST, 0))
  local host, port = listener:getsockname()
  local near = assert(socket.connect(host, port))
  local far = assert(listener:accept())
  for _ = 1, count do
    near:send("a line of text\n")
    far:send(far:receive() .. "\n")
    assert(near:receive() == "a line of text")
  end
  near:close()
  far:close()
  listener:close()
end

local function peak_memory()
  local status <close> = assert(io.open("/proc/self/status"))
  return status:read("a"):match("VmHWM:%s*(%d+)")
end

--- `cases` are timed. `probes` get all the numbers at once, and print for themselves.
function program.main(cases, probes)
  local numbers = {}
  for i = 2, #arg do
    numbers[i - 1] = math.tointeger(arg[i])
  end
  if not cases[arg[1]] then return probes[arg[1]](table.unpack(numbers)) end
  for _, size in ipairs(numbers) do
    collectgarbage()
    local start = os.clock()
    cases[arg[1]](size)
    print(os.clock() - start, peak_memory())
  end
end

return program

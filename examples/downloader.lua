-- Downloads URLs into a folder, a few at a time, with a progress bar for each. A file gets its name
-- only once it is whole, and Ctrl-C leaves no part behind.
--
--   moonloop examples/downloader.lua FOLDER URL...
local fs = require "moonloop.fs"
local http = require "moonloop.http"
local ml = require "moonloop"
local stdio = require "moonloop.stdio"

local AT_ONCE, BAR_WIDTH, SECONDS_PER_FRAME = 4, 30, 0.1

local folder = arg[1]
if not arg[2] then
  io.stderr:write("usage: downloader.lua FOLDER URL...\n")
  os.exit(2)
end

local jobs, is_taken = {}, {}
for i = 2, #arg do
  local name = arg[i]:match("^[^?#]*"):match("//.*/%.*([^/.][^/]*)$") or "index.html"
  while is_taken[name] do
    name = name .. "." .. i - 1
  end
  is_taken[name] = true
  jobs[#jobs + 1] = { url = arg[i], name = name, received = 0 }
end

local function describe(job)
  if job.failure then return ("%-20s failed: %s"):format(job.name, job.failure) end
  local fraction = job.is_done and 1
    or math.min(job.received / math.max(job.size or math.huge, 1), 1)
  local filled = math.floor(fraction * BAR_WIDTH)
  local bar = ("#"):rep(filled) .. ("."):rep(BAR_WIDTH - filled)
  return ("%-20s [%s] %3.0f%% %d bytes"):format(job.name, bar, fraction * 100, job.received)
end

local has_drawn = false

local function draw()
  if has_drawn then io.write("\27[", #jobs, "A\27[J") end -- back over the last frame
  has_drawn = true
  for _, job in ipairs(jobs) do
    print(describe(job))
  end
end

local function download(job)
  local response <close> = assert(http.stream { url = job.url, decompress = false })
  if response.status ~= 200 then error("status " .. response.status, 0) end
  job.size = tonumber(response.headers["content-length"])
  local path = folder .. "/" .. job.name
  local part = ("%s/.%s.part"):format(folder, job.name)
  local _ <close> = ml.defer(function()
    if not job.is_done then fs.remove(part) end
  end)
  local file <close> = assert(fs.open(part, "w"))
  for chunk in response.body:chunks() do
    assert(file:write(chunk))
    job.received = job.received + #chunk
  end
  assert(file:close())
  job.is_done = assert(fs.rename(part, path))
end

local has_failed = false

ml.task_group(function(group)
  group:create_task(function()
    while stdio.stdout:is_terminal() do
      draw()
      ml.sleep(SECONDS_PER_FRAME)
    end
  end)
  ml.map(jobs, function(job)
    local ok, err = ml.try(download, job)
    if ok then return end
    job.failure, has_failed = tostring(err):gsub("^.-%.lua:%d+: ", ""), true
  end, { limit = AT_ONCE })
  group:cancel()
end)
draw()
os.exit(not has_failed, true)

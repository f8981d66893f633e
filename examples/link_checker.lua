-- Crawls the pages under a URL and reports the broken links, with at most LIMIT requests at a time.
-- Links that lead elsewhere are checked, but not crawled.
--
--   moonloop examples/link_checker.lua URL [LIMIT]
local http = require "moonloop.http"
local ml = require "moonloop"

local SECONDS_PER_LINK, LARGEST_PAGE = 30, 8 << 20

local start, limit = arg[1], math.tointeger(tonumber(arg[2] or 8))
if not start or not limit or limit < 1 then
  io.stderr:write("usage: link_checker.lua URL [LIMIT]\n")
  os.exit(2)
end

local site = assert(http.resolve_url(start, "./"))
local slots, is_seen, count, broken = ml.Semaphore(limit), {}, 0, {}

--- Returns the HTML to crawl, which is "" for anything else, and where it came from; or nil and why
--- the link is broken. Only pages are downloaded.
local function fetch(url)
  local response <close>, message = http.stream { url = url }
  if not response then return nil, message end
  if response.status >= 400 then return nil, "status " .. response.status end
  local is_html = (response.headers["content-type"] or ""):find("^text/html")
  if not is_html or response.url:sub(1, #site) ~= site then return "", response.url end
  local html, problem = response.body:set_limit(LARGEST_PAGE):read("a")
  return html, problem or response.url
end

local function fetch_in_turn(url)
  local _ <close> = slots:acquire()
  return ml.try_timeout(SECONDS_PER_LINK, fetch, url)
end

local function check(group, url, page)
  if is_seen[url] then return end
  is_seen[url], count = true, count + 1
  group:create_task(function()
    local html, detail = fetch_in_turn(url)
    if not html then return table.insert(broken, ("%s on %s: %s"):format(url, page, detail)) end
    for name, _, link in html:gmatch("%s(%a+)%s*=%s*([\"'])(.-)%2") do
      if name:lower() == "href" or name:lower() == "src" then
        local target, problem = http.resolve_url(detail, (link:gsub("&amp;", "&")))
        if not target then
          table.insert(broken, ("%s on %s: %s"):format(link, url, problem))
        elseif target:find("^https?:") then
          check(group, target:match("^[^#]*"), url)
        end
      end
    end
  end)
end

ml.task_group(function(group)
  check(group, start, "the command line")
end)
table.sort(broken)
for _, line in ipairs(broken) do
  print(line)
end
print(("%d links, %d broken"):format(count, #broken))
os.exit(#broken == 0, true)

-- fs.watch. inotify watches single folders, so a tree needs one watch for each, and a file is
-- watched through its folder, which is what survives a save by renaming. All of the work is done
-- inside `read`, and state changes only after a wait has returned, so a cancellation loses nothing.
local arguments = require "moonloop.internal.arguments"
local core = require "moonloop.core"
local errors = require "moonloop.internal.errors"
local options = require "moonloop.internal.options"
local paths = require "moonloop.internal.paths"

local calls = core.fs

local RULES = {
  recursive = options.of_type("boolean"),
  skip = { expected = "function", accepts = errors.is_callable },
}

-- struct inotify_event, and the bits of its mask.
local EVENT = "=i4 I4 xxxx s4"
local CREATED, REMOVED = 0x100 | 0x80, 0x200 | 0x40 -- each also by a rename
local UNLINKED = 0x200 | 0x80 -- deleted, or replaced by a rename
local WAS_MOVED, IS_GONE = 0x800, 0x2000 | 0x8000 -- the watched folder itself
local OVERFLOW, IS_FOLDER = 0x4000, 0x40000000

---@class moonloop.Change
---@field path string
---@field kind "created"|"modified"|"removed"|"overflow"

---@class (private) moonloop.WatchedFolder
---@field path string
---@field children table<string, moonloop.WatchedFolder>
---@field number? integer The system's, once it is watched.
---@field is_new? boolean Its contents are to be reported as created.

---@class moonloop.FileWatch
---@field package path string
---@field package options table
---@field package stream moonloop.Stream
---@field package root moonloop.WatchedFolder
---@field package folders table<integer, moonloop.WatchedFolder>
---@field package unscanned moonloop.WatchedFolder[]
---@field package name? string Of the one file that is watched.
---@field package target? {number: integer, name: string} Where that file is, if it is a link.
---@field package parent? {number: integer, name: string} Where the root is.
---@field package must_resolve? boolean
---@field package undecoded string
---@field package position integer
---@field package changes moonloop.Change[]
---@field package taken integer How many of `changes` have been returned.
---@field package has_ended? boolean
---@field package is_closed? boolean
---@field package is_reading? boolean
local Watch, expect_watch = arguments.class("FileWatch")

---@param self moonloop.FileWatch
---@param path string
---@param kind string
local function report(self, path, kind)
  self.changes[#self.changes + 1] = { path = path, kind = kind }
end

---@param self moonloop.FileWatch
---@param path string
---@param follows_link boolean
---@return integer? number
---@return string? message
---@return string? code
local function add(self, path, follows_link)
  local number, message, code = core.inotify_add(self.stream, path, follows_link)
  if code == "ENOSPC" then -- whose own text speaks of a full disk
    message = path .. ": too many folders are watched; raise fs.inotify.max_user_watches (ENOSPC)"
  end
  return number, message, code
end

---The system tells a folder's own watch of its removal only once nothing holds it open, but its
---parent's at once. A parent that cannot be read is done without.
---@async
---@param self moonloop.FileWatch
local function watch_parent(self)
  local real = calls.realpath(self.root.path)
  if not real or real == "/" then return end
  local folder, name = paths.split(real)
  local number = core.inotify_add_parent(self.stream, folder)
  self.parent = number and { number = number, name = name }
end

---@param self moonloop.FileWatch
local function lose_root(self)
  self.has_ended = true
  report(self, self.path, "removed")
end

---Stops watching what is under a folder.
---@param self moonloop.FileWatch
---@param folder moonloop.WatchedFolder
---@param only? string The name of one child.
local function forget(self, folder, only)
  for name, child in pairs(only and { [only] = folder.children[only] } or folder.children) do
    folder.children[name] = nil
    forget(self, child)
    -- If it was moved within the tree, its number may belong to the new place already.
    if self.folders[child.number] == child then
      self.folders[child.number] = nil
      core.inotify_remove(self.stream, child.number)
    end
  end
end

---Takes note of an entry, which an event or a scan has shown.
---@param self moonloop.FileWatch
---@param folder moonloop.WatchedFolder
---@param name string
---@param is_folder boolean
---@param kind string? nil for what was there from the start.
local function notice(self, folder, name, is_folder, kind)
  local path, skip = paths.join(folder.path, name), self.options.skip
  if skip and skip(path, is_folder and "directory" or "file") then return end
  if kind then report(self, path, kind) end
  if not is_folder or kind == "modified" or self.options.recursive == false then return end
  if kind == "removed" then return forget(self, folder, name) end
  local child = folder.children[name] or { path = path, children = {} }
  folder.children[name], child.is_new = child, kind ~= nil
  table.insert(self.unscanned, child)
end

---Watches a folder and only then lists it, so that nothing falls between the two.
---@async
---@param self moonloop.FileWatch
---@return string? message
---@return string? code
local function scan_next(self)
  local folder = self.unscanned[#self.unscanned]
  local number, message, code = add(self, folder.path, folder == self.root)
  local names, types
  if number then
    folder.number, self.folders[number] = number, folder
    names, types, code = calls.list(folder.path)
    message = types --[[@as string]]
  end
  for i, name in ipairs(names or {}) do
    local info = types[i] == "unknown" and calls.lstat(paths.join(folder.path, name))
    if info then types[i] = info.type end
  end
  table.remove(self.unscanned)
  for i, name in ipairs(names or {}) do
    notice(self, folder, name, types[i] == "directory", folder.is_new and "created" or nil)
  end
  if names then return end
  if not paths.VANISHED[code] then return message, code end
  if folder == self.root then lose_root(self) end -- an overflow has dropped the event
end

---If the one file is a link, watches the folder that it leads to as well.
---@async
---@param self moonloop.FileWatch
---@return string? message
---@return string? code
local function resolve(self)
  local real = calls.realpath(self.path)
  self.must_resolve = false
  if not real then return end
  local folder, name = paths.split(real)
  local number, message, code = add(self, folder, true)
  local old = self.target and self.target.number
  local is_shared = old == self.root.number or self.parent and old == self.parent.number
  if old and old ~= number and not is_shared then core.inotify_remove(self.stream, old) end
  self.target = number and { number = number, name = name }
  if not paths.VANISHED[code] then return message, code end
end

---Brings the watches up to date with the events so far.
---@async
---@param self moonloop.FileWatch
---@return string? message
---@return string? code
local function catch_up(self)
  while self.unscanned[1] do
    local message, code = scan_next(self)
    if message then return message, code end
  end
  if self.must_resolve then return resolve(self) end
end

---Has everything that should be watched looked for afresh.
---@param self moonloop.FileWatch
local function start_over(self)
  forget(self, self.root)
  self.must_resolve = self.name ~= nil
  if not self.name then self.unscanned = { self.root } end
end

---@param self moonloop.FileWatch
local function decode_next(self)
  local number, mask, padded, position = EVENT:unpack(self.undecoded, self.position)
  self.position = position
  local name, folder, target = padded:match("^[^\0]*"), self.folders[number], self.target
  local parent = self.parent
  local kind = mask & CREATED ~= 0 and "created" or mask & REMOVED ~= 0 and "removed" or "modified"
  if mask & OVERFLOW ~= 0 then
    start_over(self)
    report(self, self.path, "overflow")
  elseif mask & (WAS_MOVED | IS_GONE) ~= 0 then
    if mask & IS_GONE ~= 0 then self.folders[number] = nil end
    if folder == self.root then lose_root(self) end
  elseif parent and number == parent.number and name == parent.name then
    if mask & UNLINKED ~= 0 then lose_root(self) end
  elseif self.name then
    local is_link_target = target and number == target.number and name == target.name
    if not (is_link_target or folder and name == self.name) then return end
    self.must_resolve = kind == "created"
    report(self, self.path, kind)
  elseif folder and name ~= "" then
    notice(self, folder, name, mask & IS_FOLDER ~= 0, kind)
  end
end

local Reading = {}

function Reading:__close()
  self.watch.is_reading = false
end

---Waits for the next change; a cancelled read loses none. Returns nil once the watched folder
---itself has gone, and that has been reported.
---@async
---@return moonloop.Change? change
---@return string? message
---@return string? code
function Watch:read()
  expect_watch(self, "read")
  core.checkpoint()
  if self.is_reading then errors.misuse("another task is already reading %s", self.path) end
  if self.is_closed then return nil, select(2, self.stream:read_some()) end
  self.is_reading = true
  local _ <close> = setmetatable({ watch = self }, Reading)
  while true do
    local message, code = catch_up(self)
    if self.is_closed then
      return nil, self.path .. ": operation canceled (ECANCELED)", "ECANCELED"
    end
    if message then return nil, message, code end
    local change = self.changes[self.taken + 1]
    if change then
      self.taken = self.taken + 1
      if self.taken == #self.changes then
        self.changes, self.taken = {}, 0
      end
      return change
    elseif self.has_ended then
      return nil
    elseif self.position <= #self.undecoded then
      decode_next(self)
    else
      local bytes -- always whole events
      bytes, message, code = self.stream:read_some()
      if not bytes then return nil, message, code end
      self.undecoded, self.position = bytes, 1
    end
  end
end

---Iterates over `read`, and raises on a failure.
---@return async fun(): moonloop.Change?
function Watch:events()
  expect_watch(self, "events")
  return function() ---@async
    local change, message = self:read()
    if message then errors.misuse("%s", message) end
    return change
  end
end

---A waiting reader gets "ECANCELED". A `<close>` variable does the same.
---@return true
function Watch:close()
  expect_watch(self, "close")
  self.is_closed = true
  return self.stream:abort()
end

Watch.__close = Watch.close

local Starting = {}

function Starting:__close()
  if self.watch then self.watch:close() end
end

---Watches a file, or a folder and all that is under it. The path must exist, and nothing is missed
---once this has returned. `recursive = false` keeps to the folder's own entries. What `skip`
---accepts is neither reported nor watched; it gets "directory" or "file", and must not wait.
---@async
---@param path string
---@param given? {recursive: boolean?, skip: moonloop.Skip?}
---@return moonloop.FileWatch? watch
---@return string? message
---@return string? code
return function(path, given)
  errors.expect_text("watch", path)
  local checked = options.check("watch", given, RULES)
  local info, message, code = calls.stat(path)
  if not info then return nil, message, code end
  local stream
  stream, message, code = core.inotify(path)
  if code == "EMFILE" then
    message = path .. ": too many watches or open files; see fs.inotify.max_user_instances (EMFILE)"
  end
  if not stream then return nil, message, code end

  local root = { path = path, children = {} } ---@type moonloop.WatchedFolder
  local self = setmetatable({ path = path, options = checked, stream = stream, root = root }, Watch)
  local starting <close> = setmetatable({ watch = self }, Starting)
  self.folders, self.unscanned, self.changes, self.taken = {}, {}, {}, 0
  self.undecoded, self.position = "", 1
  if info.type ~= "directory" then
    root.path, self.name = paths.split(path)
  end
  watch_parent(self)
  root.number, message, code = add(self, root.path, true)
  if not root.number then return nil, message, code end
  self.folders[root.number] = root
  start_over(self)
  message, code = catch_up(self)
  if message then return nil, message, code end
  starting.watch = nil
  return self
end

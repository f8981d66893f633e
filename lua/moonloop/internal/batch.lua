-- gather, map and race: task groups that run one job for each item of a list.
local arguments = require "moonloop.internal.arguments"
local core = require "moonloop.core"
local errors = require "moonloop.internal.errors"
local options = require "moonloop.internal.options"

local batch = {}

---A function to run in a task of its own, or a future to await.
---@alias moonloop.Job function|moonloop.Future

-- Each of a batch's tasks closes the batch as it ends.
local Batch = {}

function Batch:__close(err)
  self.running = self.running - 1
  if self.vacancy then self.vacancy:wake() end
  -- A group carries on without a child that was cancelled alone, but here its result is missing.
  if err and not self.cancellation and core.is_cancelled(err) then
    self.cancellation = err
    self.group:cancel()
  end
end

local function run_one(state, job, index)
  local _ <close> = state
  job(index, state.group)
end

---Only the calling task starts tasks, so they all inherit its task-local values.
---@async
---@param count integer
---@param limit integer
---@param job async fun(index: integer, group: moonloop.TaskGroup)
---@return moonloop.Error? cancellation One that ended a job, and that the group did not raise.
local function run_all(count, limit, job)
  core.checkpoint()
  local vacancy = limit < count and core.WaitQueue("one of its map's tasks to end") or nil
  local state = setmetatable({ running = 0, vacancy = vacancy }, Batch)
  core.task_group(function(group)
    state.group = group
    for index = 1, count do
      if vacancy and state.running == limit then vacancy:wait() end
      state.running = state.running + 1
      group:create_task(run_one, state, job, index)
    end
  end)
  return state.cancellation
end

---Replaces each item with the first result of `fn(item)`.
---@async
---@param items any[]
---@param limit integer
---@param fn async fun(item: any): any, any
---@return any[] results
---@return table<integer, any>? messages
local function collect(items, limit, fn)
  local messages
  local cancellation = run_all(#items, limit, function(index)
    local result, message = fn(items[index])
    items[index] = result or false
    if result == nil and message ~= nil then
      messages = messages or {}
      messages[index] = message
    end
  end)
  if cancellation then error(cancellation) end
  if messages then return items, messages end
  return items
end

local function is_job(value)
  return errors.is_callable(value) or core.is_future(value)
end

---@async
---@param job any
---@return any ...
local function perform(job)
  if core.is_future(job) then return job:await() end
  return job()
end

---Runs the functions and awaits the futures, all at once.
---@async
---@param list moonloop.Job[]
---@return any[] results The first result of each, in order, with false for nil.
---@return table<integer, any>? messages By index, if any returned `nil, message`.
function batch.gather(list)
  local jobs = arguments.list("gather", list, is_job, "function or Future")
  return collect(jobs, #jobs, perform)
end

local MAP_OPTIONS = { limit = options.LIMIT }

---Calls `fn(item)` for each item, at most `limit` at a time; by default there is no limit. Each
---item has a new task, which starts with the caller's `Local` values.
---@async
---@generic T
---@param list T[]
---@param fn async fun(item: T): any, any
---@param given? { limit: integer? }
---@return any[] results The first result of each, in order, with false for nil.
---@return table<integer, any>? messages By index, if any returned `nil, message`.
function batch.map(list, fn, given)
  local items = arguments.list("map", list)
  errors.expect_function("map", fn)
  local limit = options.check("map", given, MAP_OPTIONS).limit or #items
  return collect(items, limit, function(item)
    core.checkpoint() -- the map may have failed since this task was made
    return fn(item)
  end)
end

---Returns the index and the results of the first job to finish, which cancels the other functions
---before any of them runs again. What a loser returns all the same is discarded. Once there is a
---winner it is returned, even if the caller is then cancelled or a loser fails; that failure goes
---to the exception handler. An empty list is an error.
---@async
---@param list moonloop.Job[]
---@return integer index
---@return any ...
function batch.race(list)
  local jobs = arguments.list("race", list, is_job, "function or Future")
  if #jobs == 0 then errors.misuse("bad argument to race (the list is empty)") end
  local winner
  local cancellation = run_all(#jobs, #jobs, function(index, group)
    local outcome = table.pack(index, perform(jobs[index]))
    if core.decide(group) then winner = outcome end
  end)
  if not winner then error(cancellation) end
  return table.unpack(winner, 1, winner.n)
end

return batch

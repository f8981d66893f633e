-- What a worker thread runs. Each job is one `ml.run`, so it leaves no task behind.
local core = require "moonloop.core"
local ml = require "moonloop"
local report = require "moonloop.internal.report"

---@class moonloop.Outcome
---@field results? table
---@field error any
---@field is_own_error? boolean It had the metatable of moonloop's errors.
---@field traceback? string

---@param outcomes moonloop.Channel
---@param failure? moonloop.Failure|string A string if memory ran out.
local function send_failure(outcomes, failure)
  if type(failure) ~= "table" then failure = { error = failure } end
  local err, traceback = failure.error, report.traceback(failure)
  local is_own = getmetatable(err) == core.error_metatable
  local outcome = {
    error = is_own and { kind = err.kind, message = err.message } or err,
    is_own_error = is_own,
    traceback = traceback,
  }
  if pcall(core.put_job, outcomes, outcome) then return end
  core.put_job(outcomes, { error = report.describe(err), traceback = traceback })
end

---Stopping a worker cancels the run that it is in, so it asks before each.
---@param setup {jobs: moonloop.Channel, outcomes: moonloop.Channel}
---@param is_stopped fun(): boolean
return function(setup, is_stopped)
  local jobs, outcomes = setup.jobs, setup.outcomes
  local has_job

  ---The job's own run waits for it, which saves a run.
  ---@async
  local function main()
    local job = assert(jobs:get())
    has_job = true
    package.path, package.cpath = job.path, job.cpath
    return job.fn(table.unpack(job.arguments, 1, job.arguments.n))
  end

  local function perform()
    core.put_job(outcomes, { results = table.pack(ml.run(main)) })
  end

  while not is_stopped() do
    has_job = false
    local ok, failure = xpcall(perform, core.failure_of)
    if not has_job then error(type(failure) == "table" and failure.error or failure, 0) end
    if not ok and not is_stopped() then
      send_failure(outcomes, failure)
    elseif type(failure) == "table" and not ml.is_cancelled(failure.error) then
      report.print(failure, "a cancelled job failed")
    end
  end
end

---@meta
-- What moonloop.debug is built from.

---@class moonloop.core
local core = {}

---The fields that only C knows. Nothing if the task is done.
---@param task moonloop.Task
---@return moonloop.TaskInfo?
function core.task_facts(task) end

---The fields that only C knows.
---@return moonloop.Counters
function core.counters() end

---The stack of the callback that is running, if one is.
---@return string?
function core.callback_frames() end

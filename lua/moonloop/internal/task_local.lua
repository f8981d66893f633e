-- ml.Local. Tasks share their creator's table of values, so `set` replaces it with a copy.
local arguments = require "moonloop.internal.arguments"
local core = require "moonloop.core"

---@class moonloop.Local
---@field package default any
local Local, expect_local = arguments.class("Local")

local WEAK_KEYS, NO_VALUES = { __mode = "k" }, {}

---The running task's value, or the default.
---@return any
function Local:get()
  expect_local(self, "get")
  local value = (core.get_context() or NO_VALUES)[self]
  if value == nil then return self.default end
  return value
end

---Sets the value for this task, and for the tasks that it creates from now on.
---@param value any nil brings back the default.
function Local:set(value)
  expect_local(self, "set")
  local values = setmetatable({}, WEAK_KEYS)
  for key, kept in pairs(core.get_context() or NO_VALUES) do
    values[key] = kept
  end
  values[self] = value
  core.set_context(values)
end

---A value that each task has for itself. A new task starts with the value that its creator has at
---that moment. Callbacks and a script's top level share one set of values.
---@param default? any
---@return moonloop.Local
return function(default)
  return setmetatable({ default = default }, Local)
end

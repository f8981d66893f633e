-- What a new synchronisation primitive is built from. See docs/cancellation.md.
local core = require "moonloop.core"

---@class moonloop.lowlevel
---@field WaitQueue fun(what?: string, owner?: any): moonloop.WaitQueue Both are for reports.
---@field checkpoint async fun() Raises as a wait would on entry, and otherwise does nothing.
---@field can_wait fun(): boolean Whether this place can wait, cancelled or not.
local lowlevel = {
  WaitQueue = core.WaitQueue,
  checkpoint = core.checkpoint,
  can_wait = core.can_wait,
}

return lowlevel

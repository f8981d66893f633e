-- What a new synchronisation primitive is built from. See docs/cancellation.md.
local core = require "moonloop.core"

---@class moonloop.lowlevel
local lowlevel = {
  WaitQueue = core.WaitQueue,
  checkpoint = core.checkpoint,
  can_wait = core.can_wait,
}

return lowlevel

-- Seeing inside a running program. See docs/troubleshooting.md.
require "moonloop"
local dump = require "moonloop.internal.dump"

---@class moonloop.debug
local inside = {
  ---The tree of tasks as text, each with what it waits for and its stack.
  dump = dump.text,
  ---The same as data.
  snapshot = dump.snapshot,
}

return inside

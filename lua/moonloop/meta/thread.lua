---@meta _
-- Worker threads and channels.

---@class moonloop.core
local core = {}

---A Queue that threads can share. Its items are copied. Closing it closes it for every thread.
---@class moonloop.Channel: moonloop.Queue
---@operator len: integer

---@param capacity? integer At least 1. Without it there is no limit.
---@return moonloop.Channel
function core.Channel(capacity) end

---`put_nowait`, whose refusals call the item "job".
---@param channel moonloop.Channel
---@param item table
function core.put_job(channel, item) end

---`get`, during which virtual time stands still.
---@async
---@param channel moonloop.Channel
---@return any
function core.get_job(channel) end

---Starts a thread, which closes the setup's channels when it ends. Closing the result stops it.
---@param setup {path: string, cpath: string, preload: table}
---@return {close: fun(self: any), cause: fun(self: any): string}?
---@return string? message
function core.start_worker(setup) end

---@return integer
function core.count_cores() end

---@return boolean
function core.is_time_virtual() end

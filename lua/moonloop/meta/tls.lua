---@meta _
-- Layers on streams, and the optional module `moonloop.openssl`, which makes the one for TLS.

---@class moonloop.core
local core = {}

---Runs the handshake and returns the stream. If that fails or is cancelled, it closes the stream.
---@async
---@param stream moonloop.Stream
---@param session userdata Good for one call.
---@return moonloop.Stream? stream
---@return string? message
---@return string? code
function core.add_layer(stream, session) end

---@param stream moonloop.Stream
---@param name string
---@return string? fact
function core.layer_fact(stream, name) end

---@param value any
---@return boolean
function core.is_stream(value) end

---@class moonloop.openssl
local openssl = {}

---@param is_server boolean
---@param trusts_system boolean
---@param ca_file string?
---@param ca_folder string?
---@param ... string For each certificate, its file and its key's.
---@return userdata? context
---@return string? message
function openssl.new_context(is_server, trusts_system, ca_file, ca_folder, ...) end

---@param context userdata
---@param verification "none"|"optional"|"chain"|"full"
---@param protocols string ALPN's names, each after a byte with its length.
---@param host string?
---@return userdata session
function openssl.new_session(context, verification, protocols, host) end

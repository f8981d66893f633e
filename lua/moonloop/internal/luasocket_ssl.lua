-- LuaSec's module, over moonloop.tls. That is loaded on first use, since it is a separate rock.
local core = require "moonloop.core"
local errors = require "moonloop.internal.errors"
local ml = require "moonloop"
local sockets = require "moonloop.internal.luasocket_socket"
local text = require "moonloop.internal.luasocket_text"
local transfer = require "moonloop.internal.luasocket_stream"

---@class moonloop.luasocket.Connection: moonloop.luasocket.Socket
---@field context moonloop.luasocket.Context
---@field is_secure boolean? The handshake is done.
---@field wants "read"|"write"|nil What the last call lacked.

---@class moonloop.luasocket.Context
---@field is_server boolean
---@field options moonloop.TlsOptions

-- So that a handshake that timed out and was abandoned does not keep the loop alive for ever.
local SECONDS_TO_RESUME_HANDSHAKE = 30

local ASKS_TO_VERIFY =
  { none = false, client_once = false, peer = true, fail_if_no_peer_cert = true }
-- Each of these asks for what holds anyway, or for less. Ignoring any other could be less safe.
local HARMLESS = {
  protocol = "any sslv23 tlsv1 tlsv1_1 tlsv1_2",
  options = "all no_compression no_renegotiation no_session_resumption_on_renegotiation no_sslv2 "
    .. "no_sslv3 no_ticket no_tlsv1 no_tlsv1_1 no_tlsv1_3 single_dh_use single_ecdh_use",
  verifyext = "lsec_continue lsec_ignore_purpose",
}
local UNSUPPORTED = "ciphers ciphersuites curve curveslist dane depth dhparam password psk"

local Context = { __name = "SSL:Context" }

---@param value any One item, a list of them, or nil.
---@return any[]
local function as_list(value)
  return type(value) == "table" and value or { value }
end

---@param config table
---@return string? reason Why it cannot be honoured.
local function objection(config)
  if config.mode ~= "client" and config.mode ~= "server" then
    return ("invalid mode (%s)"):format(config.mode)
  end
  for _, word in ipairs(as_list(config.verify)) do
    if ASKS_TO_VERIFY[word] == nil then return ("invalid verify option (%s)"):format(word) end
  end
  for key, words in pairs(HARMLESS) do
    for _, word in ipairs(as_list(config[key])) do
      if not (" %s "):format(words):find((" %s "):format(word), 1, true) then
        return ("unsupported %s (%s)"):format(key, word)
      end
    end
  end
  for key in UNSUPPORTED:gmatch("%S+") do
    if config[key] then return ("unsupported option (%s)"):format(key) end
  end
end

---@param config table
---@return boolean|"chain"|"optional"
local function verification(config)
  local verifies, insists = false, false
  for _, word in ipairs(as_list(config.verify)) do
    verifies, insists = verifies or ASKS_TO_VERIFY[word], insists or word == "fail_if_no_peer_cert"
  end
  if config.mode == "client" then return verifies and "chain" end
  return insists or verifies and "optional"
end

local ssl = { _VERSION = "1.2.0" }

---@param config table
---@return moonloop.luasocket.Context? context
---@return string? reason
function ssl.newcontext(config)
  errors.expect(type(config) == "table", "newcontext", "table", config)
  local reason = objection(config)
  if reason then return nil, reason end
  local is_server, certificates = config.mode == "server", {}
  for i, own in ipairs(config.certificates or { config }) do
    certificates[i] = own.certificate and { cert_file = own.certificate, key_file = own.key }
  end
  local options = table.remove(certificates, 1) or {}
  options.certificates = is_server and certificates or nil
  options.ca_file, options.ca_folder = config.cafile, config.capath
  options.alpn, options.verify = as_list(config.alpn), verification(config)
  local settings_for = require "moonloop.internal.tls_settings"
  local loaded, message = settings_for("newcontext", options, is_server)
  if not loaded then return nil, message end
  return setmetatable({ is_server = is_server, options = options }, Context), nil
end

---Takes the connection over: `socket` is closed afterwards.
---@param socket moonloop.luasocket.Socket
---@param config table Or a context.
---@return moonloop.luasocket.Connection? connection
---@return string? reason
function ssl.wrap(socket, config)
  sockets.expect(socket, "wrap", "client")
  local context, reason = config, nil ---@type table?, string?
  if getmetatable(config) ~= Context then
    context, reason = ssl.newcontext(config)
  end
  if not context then return nil, reason end
  if not socket.stream then return nil, "closed" end
  local connection = sockets.around(socket.stream, "ssl{client}") --[[@as table]]
  connection.context, connection.host, socket.stream = context, socket.host, nil
  return connection
end

---@class moonloop.luasocket.Connection
local Connection = { getstats = transfer.getstats, setstats = transfer.setstats }

for _, name in ipairs { "close", "getfd", "settimeout" } do
  Connection[name] = sockets.methods[name]
end

---Sets the name to ask the server for, and to verify.
---@param name string
function Connection:sni(name)
  self.host = text.string("sni", name)
end

---In a task of its own, so that it goes on after `dohandshake` has timed out.
---@param connection moonloop.luasocket.Connection
---@return moonloop.Task
local function start_handshake(connection)
  local options = { server = connection.context.is_server }
  for key, value in pairs(connection.context.options) do
    options[key] = value
  end
  options.host = not options.server and connection.host or nil
  if options.host and options.verify then options.verify = true end
  local timeout = math.max(connection.block, connection.total)
  options.handshake_timeout = timeout < 0 and math.huge or timeout + SECONDS_TO_RESUME_HANDSHAKE
  return ml.create_task(require("moonloop.tls").wrap, connection.stream, options)
end

---@async
---@return boolean done
---@return string? reason
---@return string? details Why a certificate was refused.
function Connection:dohandshake()
  if not self.stream then return false, "closed" end
  if self.is_secure then return true end
  local _ <close> = self.guard
  local started = sockets.begin(self)
  local task = self.handshake or start_handshake(self)
  self.handshake, self.wants = task, "read"
  -- Even with no time to wait, or a caller that only tries again would never let it run.
  if not sockets.within_timeout(self, started, ml.wait, { task }) then ml.sleep(0) end
  if not task:done() then return false, "wantread" end
  self.handshake, self.wants = nil, nil
  local secured, message, code = task:result()
  self.is_secure = secured ~= nil
  if secured then return true end
  self:close()
  if code == "ECERTIFICATE" then return false, "certificate verify failed", message end
  return false, text.reason(message, code)
end

---Gives a failure the words that LuaSec has for it.
---@param connection moonloop.luasocket.Connection
---@param direction "read"|"write"
---@param result any
---@param reason string?
---@param progress any
---@return any result
---@return string? reason
---@return any progress
local function reword(connection, direction, result, reason, progress)
  connection.wants = reason == "timeout" and direction or nil
  return result, connection.wants and "want" .. direction or reason, progress
end

---@async
---@param pattern "*l"|"*a"|integer|nil
---@param prefix string?
function Connection:receive(pattern, prefix)
  if not self.is_secure then return nil, "closed", prefix or "" end
  return reword(self, "read", transfer.receive(self, pattern, prefix))
end

---@async
---@param data string
---@param first integer?
---@param last integer?
function Connection:send(data, first, last)
  if not self.is_secure then return nil, "closed", 0.0 end
  return reword(self, "write", transfer.send(self, data, first, last))
end

---@return "nothing"|"read"|"write"
function Connection:want()
  return self.wants or "nothing"
end

---It peeks, since what TLS has read ahead no longer shows on the descriptor.
---@return boolean
function Connection:dirty()
  if not (self.is_secure and self.stream) then return false end
  return core.stream_take(self.stream, 0) ~= false
end

---@param connection moonloop.luasocket.Connection
---@return table
local function facts(connection)
  return connection.stream and require("moonloop.tls").info(connection.stream) or {}
end

---@return string?
function Connection:getalpn()
  return facts(self).alpn
end

---@return string?
function Connection:getsniname()
  return facts(self).server_name
end

---@param field string?
---@return table|string|nil
function Connection:info(field)
  local known = facts(self)
  local info = { protocol = known.version, cipher = known.cipher }
  if field then return info[field] end
  return info
end

---True only if the peer showed a certificate, and it was verified.
---@return boolean
---@return string? reason
function Connection:getpeerverification()
  if self.context.options.verify and facts(self).peer_subject then return true end
  return false, "the peer was not verified"
end

sockets.define("ssl", { "client" }, Connection)

return ssl

-- Each input is used twice: as a recipe for a value that must survive a channel, and as the bytes
-- of a copy, which the decoder must accept or refuse without harm.
local decode = ...
local thread = require "moonloop.thread"

local channel = thread.Channel()

local function double(number)
  return 2 * number
end

local UNCOPYABLE = { print, io.stdout, coroutine.create(double), setmetatable({}, {}) }

--- Each pair of bytes puts a value into one of the tables so far. Also returns whether all of the
--- result can be copied.
local function build(recipe)
  local tables, key, is_copyable = { {} }, nil, true
  local makers = {
    function(byte)
      return byte % 2 == 0
    end,
    function(byte)
      return byte - 8
    end,
    function(byte)
      return -1 << byte % 64
    end,
    function(byte)
      return (byte % 16 - 8) / (byte // 16)
    end,
    function(byte)
      return recipe:sub(1, byte)
    end,
    function(byte)
      return tables[byte % #tables + 1]
    end,
    function()
      return {}
    end,
    function(byte)
      return byte % 2 == 0 and double or channel
    end,
  }
  for at = 1, #recipe - 1, 2 do
    local action, byte = recipe:byte(at, at + 1)
    local value, into = makers[action % 8 + 1](byte), tables[action // 16 % #tables + 1]
    if action == 255 and byte < #UNCOPYABLE then value = UNCOPYABLE[byte + 1] end
    local is_plain = type(value) == "string" or type(value) == "number" or type(value) == "boolean"
    if action & 8 ~= 0 and is_plain and value == value then
      key = value
    elseif into[key] == nil then -- so that everything stays within reach
      into[key == nil and #into + 1 or key], key = value, nil
      if action % 8 == 6 then tables[#tables + 1] = value end
      is_copyable = is_copyable and value ~= UNCOPYABLE[byte + 1]
    end
  end
  return tables[1], is_copyable
end

local function assert_copy(original, copy, twins)
  assert(type(original) == type(copy), "a type changed")
  if math.type(original) == "float" then
    assert(
      math.type(copy) == "float" and ("n"):pack(original) == ("n"):pack(copy),
      "a float changed"
    )
  elseif original == double then
    assert(copy(21) == 42, "a function changed")
  elseif original == channel then
    assert(getmetatable(copy) == "Channel", "a channel changed")
  elseif type(original) ~= "table" then
    assert(original == copy and math.type(original) == math.type(copy), "a value changed")
  elseif twins[original] or twins[copy] then
    assert(twins[original] == copy, "sharing changed")
  else
    twins[original], twins[copy] = copy, original
    for key, value in pairs(original) do
      assert_copy(value, copy[key], twins)
    end
    for key in pairs(copy) do
      assert(original[key] ~= nil, "a key appeared")
    end
  end
end

return function(input)
  local value, is_copyable = build(input)
  local is_put, refusal = pcall(channel.put_nowait, channel, value)
  assert(is_put == is_copyable, refusal)
  if is_put then
    assert_copy(value, channel:get_nowait(), {})
  else
    assert(refusal:find("cannot copy") and #channel == 0, refusal)
  end

  local is_decoded, problem = pcall(decode, input)
  assert(is_decoded or problem:find("malformed") or problem:find("index is NaN"), problem)
end

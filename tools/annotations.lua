-- Reads the subset of LuaCATS that lua/ uses, for tools/reference.lua.

local annotations = {}

--- Parts "type and then words" where the type ends.
local function split_type(text)
  local depth = 0
  for position, character in text:gmatch("()(.)") do
    if character:find("[({[<]") then depth = depth + 1 end
    if character:find("[)}%]>]") then depth = depth - 1 end
    if character == " " and depth == 0 then
      local before, after = text:sub(1, position - 1), text:sub(position + 1)
      local goes_on = before:find("[:,]$") or before:find("async$")
      if not goes_on and not (before:find("fun%(") and after:find("^%.%.%.")) then
        return before, after
      end
    end
  end
  return text, ""
end

local function named(text)
  local name, optional, rest = text:match("^([%w_.]+)(%??) (.*)")
  local type, words = split_type(rest)
  return { name = name, optional = optional, type = type, words = words }
end

local TAGS = {}

function TAGS.async(block)
  block.waits = true
end

function TAGS.param(block, text)
  table.insert(block.parameters, named(text))
end

TAGS["return"] = function(block, text)
  local type, rest = split_type(text)
  local name, words = rest:match("^(%S*) ?(.*)")
  table.insert(block.results, { name = name, type = type, words = words })
end

function TAGS.class(block, text, found)
  local name, parents = text:gsub("^%b() ", ""):match("^([%w_.]+):? ?(.*)")
  local class = found.types[name] or { words = "", parents = "", fields = {}, methods = {} }
  class.words, class.parents = class.words .. block.words, class.parents .. parents
  found.types[name], block.class, block.words = class, class, ""
end

function TAGS.field(block, text)
  if not text:find("^package ") then table.insert(block.class.fields, named(text)) end
end

function TAGS.alias(block, text, found)
  local name, type = text:match("^(%S+) (.*)")
  found.types[name] = { words = block.words, alias = type, parents = "", fields = {}, methods = {} }
  block.words = ""
end

local function new_block()
  return { words = "", parameters = {}, results = {} }
end

local function read_file(path, found)
  local block, classes, number = new_block(), {}, 0
  for line in io.lines(path) do
    number = number + 1
    local tag, text = line:match("^%-%-%-@(%a+) ?(.*)")
    if tag then
      if TAGS[tag] then TAGS[tag](block, text, found) end
    elseif line:find("^%-%-%-") then
      block.words = block.words .. line:sub(4) .. " "
    else
      local variable = line:match("^local ([%w_]+)")
      if variable and block.class then classes[variable] = block.class end
      local owner, name = line:match("^function ([%w_]+)[.:](%a[%w_]*)%(")
      if not owner then
        owner, name, block.body = line:match('^(%u%w+)%.([%w_]+) = require "(.*)"')
      end
      if classes[owner] then classes[owner].methods[name] = block end
      if line:find("^return function") then found.at[path] = block end
      found.at[path .. ":" .. number] = block
      block = new_block()
    end
  end
end

--- Returns `types`, the classes and aliases by name, and `at`, the comment above each "path:line".
--- A file that returns a function also has that one's comment at "path".
function annotations.read(paths)
  local found = { types = {}, at = {} }
  for _, path in ipairs(paths) do
    read_file(path, found)
  end
  return found
end

return annotations

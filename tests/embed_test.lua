-- Runs each case of the C hosts in tests/embed/, in a process of its own.
require("embed.suite")("api", "driving", "threads", "unload", "cxx")

std = "lua54"
max_line_length = 100
exclude_files = { "build" }

-- luaunit finds its suites among the globals.
files["tests"] = { allow_defined_top = true, ignore = { "131/Test.*" } }

-- Annotations declare functions without bodies.
files["lua/moonloop/meta"] = { unused_args = false, ignore = { "241" } }

BUILD ?= build
LUA ?= lua5.4
LUA_PKG ?= lua5.4
CFLAGS ?= -O2 -g

LUA_CFLAGS ?= $(shell pkg-config --cflags $(LUA_PKG))
UV_CFLAGS ?= $(shell pkg-config --cflags libuv)
UV_LIBS ?= $(shell pkg-config --libs libuv)
# The command links Lua statically where it can: calls into Lua are most of what it does.
LUA_ARCHIVE = $(wildcard $(shell pkg-config --variable=libdir $(LUA_PKG))/lib$(LUA_PKG).a)
LUA_LIBS ?= $(if $(LUA_ARCHIVE),-Wl$(comma)--whole-archive $(LUA_ARCHIVE) -Wl$(comma)--no-whole-archive -ldl,$(shell pkg-config --libs $(LUA_PKG)))
MIMALLOC ?= $(shell $(CC) -E -include mimalloc.h -x c /dev/null >/dev/null 2>&1 && echo yes)
ALLOCATOR_FLAGS = $(if $(MIMALLOC),-DML_MIMALLOC)
comma = ,

COMPILE = -std=c11 -D_GNU_SOURCE -Wall -Wextra -Iruntime -I$(BUILD) $(LUA_CFLAGS) $(UV_CFLAGS)
CODEGEN = -fPIC -fvisibility=hidden -fno-plt

LUA_MODULES = $(wildcard lua/moonloop/*.lua lua/moonloop/internal/*.lua)
MODULE_SOURCES = $(wildcard runtime/core/*.c runtime/io/*.c) runtime/host/module.c
MODULE_OBJECTS = $(MODULE_SOURCES:runtime/%.c=$(BUILD)/obj/%.o)

.PHONY: all module test test-module clean
all: module $(BUILD)/moonloop $(BUILD)/libmoonloop.a
module: $(BUILD)/lib/moonloop/core.so

$(BUILD)/obj/%.o: runtime/%.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE) $(CODEGEN) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/builtins.inc: tools/embed.lua $(LUA_MODULES)
	@mkdir -p $(@D)
	$(LUA) tools/embed.lua $@ $(LUA_MODULES)

$(BUILD)/obj/host/preload.o: $(BUILD)/builtins.inc
$(BUILD)/obj/host/main.o: COMPILE += $(ALLOCATOR_FLAGS)

# nodelete: libuv's threads may return into the module after lua_close has unloaded it.
$(BUILD)/lib/moonloop/core.so: $(MODULE_OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-z,nodelete $(CFLAGS) $(LDFLAGS) $^ $(UV_LIBS) -lm -o $@

$(BUILD)/libmoonloop.a: $(MODULE_OBJECTS) $(BUILD)/obj/host/preload.o
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/moonloop: $(BUILD)/obj/host/main.o $(BUILD)/libmoonloop.a
	$(CC) -rdynamic $(CFLAGS) $(LDFLAGS) $^ $(if $(MIMALLOC),-lmimalloc) $(LUA_LIBS) $(UV_LIBS) -lm -o $@

TESTS ?= $(wildcard tests/*_test.lua)
STOCK_LUA = env LUA_CPATH='$(abspath $(BUILD))/lib/?.so;;' $(LUA)
TEST_ENV = LUA_PATH='$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/tests/?.lua;;' \
  MOONLOOP_COMMAND='$(abspath $(BUILD))/moonloop' MOONLOOP_STOCK_LUA="$(STOCK_LUA)"

test: all
	@$(TEST_ENV) $(LUA) tests/run.lua '$(BUILD)/moonloop' $(TESTS)

# The same tests through the module, with the collector that embedders get.
test-module: all
	@$(TEST_ENV) MOONLOOP_GC=incremental $(LUA) tests/run.lua "$(STOCK_LUA)" $(TESTS)

clean:
	$(RM) -r $(BUILD)

include tools/lint.mk
-include $(wildcard $(BUILD)/obj/*/*.d)

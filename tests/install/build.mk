# `make test-install`: every way to install, each from a copy of the source and into an empty tree.

TEST_PACKAGES += $(call if_goal,test-install,luarocks git zip unzip cmake)
INSTALL_TESTS ?= $(wildcard tests/install/*_test.lua)

.PHONY: test-install
test-install: all
	@$(TEST_ENV) $(LUA) tests/run.lua $(TEST_JOBS) '$(BUILD)/moonloop' $(INSTALL_TESTS)

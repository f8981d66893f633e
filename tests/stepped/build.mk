# The clock of tests/stepped/clock.lua.

test test-module: $(BUILD)/stepped_clock.so

$(BUILD)/stepped_clock.so: tests/stepped/clock.c | $(AFTER_SETUP)
	@mkdir -p $(@D)
	$(CC) -std=c11 -Wall -Wextra -O2 -shared -fPIC $< -o $@

# `make bench`, or `make bench ROWS='gather tls'`. See tests/bench/run.lua.

BENCH_PACKAGES = libssl-dev openssl libcurl4-openssl-dev libpcre2-8-0 zlib1g lua-unit
BUILD_PACKAGES += $(call if_goal,bench,$(BENCH_PACKAGES))

.PHONY: bench
bench: all $(TLS_MODULE) $(CURL_MODULE) $(BUILD)/nginx $(BUILD)/bench/frames $(BUILD)/bench/api
	@$(TEST_ENV) BENCH_BUILD='$(abspath $(BUILD))' $(BUILD)/moonloop tests/bench/run.lua $(ROWS)

$(BUILD)/bench/%: tests/bench/%.c $(BUILD)/libmoonloop.a
	@mkdir -p $(@D)
	$(CC) -std=c11 $(EMBED_FLAGS) $^ $(EMBED_LIBS) -o $@

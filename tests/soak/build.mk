# `make soak`: a long run under abuse, outside CI. See tests/soak/soak.lua.

SOAK_SECONDS ?= 600
SOAK_SEED ?= 1
SOAK_DESCRIPTORS ?= 80

.PHONY: soak
soak: $(BUILD)/moonloop $(TLS_MODULE)
	@ulimit -n $(SOAK_DESCRIPTORS) && $(TEST_ENV) timeout -k 10 $$(($(SOAK_SECONDS) + 120)) \
	  $(BUILD)/moonloop tests/soak/soak.lua $(SOAK_SECONDS) $(SOAK_SEED)

# The device drivers, tested with real parts. Each target fetches what it needs, on Debian 12 and as root.
# A part that is missing fails these tests: none of them skips.
SETUP ?= setup
export BURSTPORT_TEST_TOOLS ?= $(HOME)/.cache/burstport-test-tools

PARTS_native = native
PARTS_qemu = native arm
PARTS_adb = native adb
PARTS_ssh = native ssh
PARTS_swift = swift
PARTS_mesa = mesa
DEVICE_TESTS = native qemu adb ssh swift mesa

define test_with_real_parts
	.ci/devices/install "$(BURSTPORT_TEST_TOOLS)" confinement $(sort $(foreach name,$(1),$(PARTS_$(name))))
	.venv/bin/python .ci/devices/confine.py .venv/bin/python -m pytest $(1:%=tests/devices/real_%.py) $(PYTEST_ARGS)
endef

.PHONY: test-devices $(DEVICE_TESTS:%=test-%)

test-devices: $(SETUP)
	$(call test_with_real_parts,$(DEVICE_TESTS))

$(DEVICE_TESTS:%=test-%): test-%: $(SETUP)
	$(call test_with_real_parts,$*)

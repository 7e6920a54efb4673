# The host is built and tested in one profile, because each one compiles wasmtime anew.

.PHONY: run build dist image check test test-guest fuzz soak bench bench-start lint deny toolchain clients guest

HOST = gaugelet $(addprefix gaugelet-,util model cgroupfs sources recording sandbox collector outputs)
NOT_HOST = --workspace $(addprefix --exclude ,$(HOST))

run: build
	cargo run --release --locked --quiet -- serve $(ARGS)

build: toolchain
	cargo build --release --locked

dist: build
	host/packaging/package.sh target/release/gaugelet target/dist

image: build
	host/packaging/image.sh target/release/gaugelet

# What needs no root, no Docker and no release build.
check: lint
	cargo test --locked $(NOT_HOST)
	cargo test --locked $(addprefix --package gaugelet-,util model cgroupfs sources recording)

test: toolchain
	cargo test --locked $(NOT_HOST)
	cargo test --release --locked --no-fail-fast $(TEST_FLAGS)
	@if [ -f target/guest/ready ] || [ "$$GAUGELET_TEST_SKIPS" = fail ]; then $(MAKE) --no-print-directory test-guest; \
	else echo 'SKIPPED the tests under a cgroup v2 kernel: they need `make guest`'; fi

# The tests of real cgroups once more, under a kernel that has only cgroup v2. It has no compiler for `rogue`.
GUEST_TESTS = kernel:: kernel_changes:: kernel_faults:: limit:: run:: run_memory:: run_placement:: run_systemd:: run_unprivileged:: run_wrapping:: --skip a_failing_plugin
IN_GUEST = cargo test --release --locked $(TEST_FLAGS) --test e2e --config 'target."cfg(unix)".runner = ["$(CURDIR)/tests/rigs/guest.sh"]' --
test-guest: toolchain
	$(IN_GUEST) $(GUEST_TESTS)
	$(IN_GUEST) --ignored --test-threads 1 a_clock_step with_swap_on

fuzz: toolchain
	GAUGELET_FUZZ_SECONDS=180 cargo test --release --locked --lib --bins -- --nocapture fuzz_

soak: build
	python3 tests/bench/soak.py target/release/gaugelet

CADVISOR = target/clients/cadvisor/usr/bin/cadvisor
bench: build
	cargo build --release --locked --package yardstick
	python3 tests/bench/cost.py target/release/gaugelet target/release/yardstick $(CADVISOR) $(ARGS)

bench-start: build
	python3 tests/bench/start_up.py target/release/gaugelet

lint: toolchain
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS=-Dwarnings cargo doc --locked --no-deps --package gaugelet-sdk
	PATH="$$(plugins/toolchain.sh):$$PATH" cargo-clippy clippy --locked $(NOT_HOST) \
		--exclude nvml-double --exclude yardstick --exclude test-attribute --exclude gaugelet-manifest --target wasm32-unknown-unknown --target-dir target/guests -- -D warnings

deny:
	cargo-deny --locked check licenses bans sources
	@if timeout 120 cargo-deny fetch db; then cargo-deny --locked check advisories; \
	else echo 'SKIPPED the check for advisories: their database cannot be reached'; fi

toolchain:
	@plugins/toolchain.sh >/dev/null

# Prometheus and the Python clients that some tests check our output with.
clients:
	tests/rigs/clients.sh

# QEMU and the kernel for test-guest.
guest:
	tests/rigs/guest-install.sh

# The host is built and tested in one profile, because each one compiles wasmtime anew.

.PHONY: run build dist image check test test-guest fuzz soak bench bench-history bench-labels bench-node bench-start fmt lint deny toolchain clients guest

WITHOUT_WASMTIME = $(addprefix gaugelet-,util model database cgroupfs sources recording history outputs oci)
HOST = gaugelet gaugelet-sandbox gaugelet-collector $(WITHOUT_WASMTIME)
NOT_HOST = --workspace $(addprefix --exclude ,$(HOST))
# `cargo fmt` finds neither the modules that a macro declares nor the files outside the workspace.
UNSEEN_BY_CARGO_FMT = host/sources/src/tables/*.rs host/sources/src/tables/*/mod.rs tests/fuzz/targets/*.rs

# The properties try the same inputs in every run, unless another seed is given.
export PROPTEST_RNG_SEED ?= 1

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
	cargo test --locked $(addprefix --package ,$(WITHOUT_WASMTIME))

test: toolchain
	cargo test --locked $(NOT_HOST)
	cargo test --release --locked --no-fail-fast $(TEST_FLAGS)
	@if [ -f target/guest/ready ] || [ "$$GAUGELET_TEST_SKIPS" = fail ]; then $(MAKE) --no-print-directory test-guest; \
	else echo 'SKIPPED the tests under a cgroup v2 kernel: they need `make guest`'; fi

# The tests of real cgroups once more, under a kernel that has only cgroup v2. It has no compiler, so
# the probe is built for it here, and the tests that need `rogue` are left out.
GUEST_TESTS = kernel:: kernel_changes:: kernel_faults:: limit:: run:: run_memory:: run_placement:: run_systemd:: run_unprivileged:: run_wrapping:: \
	a_job_that_no_collection_saw a_lost_race an_oom_kill_names_its_victim systemds_scopes a_real_node_exporter --skip a_failing_plugin
IN_GUEST = cargo test --release --locked $(TEST_FLAGS) --test e2e --config 'target."cfg(unix)".runner = ["$(CURDIR)/tests/rigs/guest.sh"]' --
test-guest: toolchain
	cargo test --release --locked $(TEST_FLAGS) --test e2e --no-run
	CARGO_TARGET_DIR=target/guests target/release/gaugelet plugin build tests/guests/probe --output target/guests/probe.wasm
	$(IN_GUEST) $(GUEST_TESTS)
	$(IN_GUEST) --ignored --test-threads 1 a_clock_step with_swap_on

FUZZ_TARGETS = $(notdir $(wildcard tests/fuzz/seeds/*))
FUZZ_SECONDS = 60
# Stable Rust has no sanitizers. The copied lock file gives the targets the host's own versions of its dependencies.
fuzz:
	cp Cargo.lock tests/fuzz/Cargo.lock
	for target in $(FUZZ_TARGETS); do \
		mkdir -p target/fuzz/corpus/$$target && \
		cargo fuzz run --fuzz-dir tests/fuzz --target-dir target/fuzz --sanitizer none $(FUZZ_FLAGS) $$target \
			target/fuzz/corpus/$$target tests/fuzz/seeds/$$target -- -max_total_time=$(FUZZ_SECONDS) -timeout=10 || exit; \
	done

soak: build
	python3 tests/bench/soak.py target/release/gaugelet

CADVISOR = target/clients/cadvisor/usr/bin/cadvisor
bench: build
	cargo build --release --locked --package yardstick
	python3 tests/bench/cost.py target/release/gaugelet target/release/yardstick $(CADVISOR) $(ARGS)

bench-history: build
	python3 tests/bench/history.py target/release/gaugelet $(ARGS)

bench-labels: build
	python3 tests/bench/labels.py target/release/gaugelet $(ARGS)

NODE_EXPORTER = target/clients/prometheus-node-exporter/usr/bin/prometheus-node-exporter
bench-node: build
	python3 tests/bench/node.py target/release/gaugelet $(NODE_EXPORTER) $(ARGS)

bench-start: build
	python3 tests/bench/start_up.py target/release/gaugelet

fmt:
	cargo fmt --all
	rustfmt --edition 2024 $(UNSEEN_BY_CARGO_FMT)

lint: toolchain
	cargo fmt --all --check
	rustfmt --edition 2024 --check $(UNSEEN_BY_CARGO_FMT)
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

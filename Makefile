# The host is built and tested in one profile, because each one compiles wasmtime anew.

.PHONY: run build test lint toolchain clients

run: build
	cargo run --release --locked --quiet -- serve $(ARGS)

build: toolchain
	cargo build --release --locked

test: toolchain
	cargo test --locked --workspace --exclude gaugelet
	cargo test --release --locked

lint: toolchain
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	PATH="$$(plugins/toolchain.sh):$$PATH" cargo-clippy clippy --locked --workspace --exclude gaugelet \
		--exclude nvml-double --target wasm32-unknown-unknown --target-dir target/guests -- -D warnings

toolchain:
	@plugins/toolchain.sh >/dev/null

# Prometheus and the Python clients that some tests check our output with.
clients:
	tests/rigs/clients.sh

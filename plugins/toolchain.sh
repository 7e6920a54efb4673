#!/bin/sh
# Makes sure that a Rust compiler with the Wasm target is where the build looks for one: the usual
# rustc, by rustup, or else a compiler from conda-forge in the user's cache. Prints its directory.
set -eu

target=wasm32-unknown-unknown
# The oldest Rust for which conda-forge has a Wasm library.
conda_version=1.96.0
# A relative XDG_CACHE_HOME is ignored, as it is by the build.
case ${XDG_CACHE_HOME:-} in
    /*) cache=$XDG_CACHE_HOME ;;
    *) cache=$HOME/.cache ;;
esac
fallback=$cache/gaugelet/wasm-toolchain

finish_if_found() {
    for rustc in "${RUSTC:-rustc}" "$fallback/bin/rustc"; do
        if [ -d "$("$rustc" --print target-libdir --target $target 2>/dev/null)" ]; then
            dirname "$(command -v "$rustc")"
            exit 0
        fi
    done
}

if ! command -v cargo >/dev/null; then
    echo "cargo is not installed: Gaugelet needs Rust 1.95 or later (https://rustup.rs)" >&2
    exit 1
fi
finish_if_found
if command -v rustup >/dev/null && timeout 300 rustup target add $target >&2; then
    finish_if_found
fi
if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "rustup cannot add $target, so a compiler for plugins goes into $fallback (1.9 GB)" >&2
    # An interrupted run may have left part of it.
    rm -rf "$fallback"
    "$conda" create --yes --quiet --prefix "$fallback" --override-channels --channel conda-forge \
        rust=$conda_version rust-std-$target=$conda_version >&2
    finish_if_found
fi
echo "cannot get Rust's $target target: install rustup or micromamba, and try again" >&2
exit 1

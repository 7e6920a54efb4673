//! Building Rust plugins. The build script shares this file with `gaugelet plugin build`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

const TARGET: &str = "wasm32-unknown-unknown";

/// A `cargo build` for Wasm, with a compiler that has the target.
pub fn cargo() -> Result<Command> {
    let rustc = find_rustc()?;
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args([
        "build",
        "--release",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    // Plugins are small, so optimising each as a whole costs little.
    cargo.args(["--config=profile.release.lto=true", "--config=profile.release.codegen-units=1"]);
    cargo.env("RUSTC", rustc);
    Ok(cargo)
}

/// The compiler in use, or else the one that `plugins/toolchain.sh` installs where rustup cannot help.
fn find_rustc() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let fallback = cache.map(|cache| cache.join("gaugelet/wasm-toolchain/bin/rustc"));
    let candidates =
        [variable("RUSTC").unwrap_or_else(|| "rustc".into())].into_iter().chain(fallback);
    for rustc in candidates {
        let answer =
            Command::new(&rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
        if answer
            .is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir())
        {
            return Ok(rustc);
        }
    }
    bail!(
        "plugins need Rust's Wasm target: run `rustup target add {TARGET}`, or `make toolchain` in Gaugelet's source"
    )
}

/// Runs `cargo`, and returns the Wasm modules that it made.
pub fn modules(mut cargo: Command) -> Result<Vec<PathBuf>> {
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo could not build the plugin");
    let mut modules = Vec::new();
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        let files = message["filenames"].as_array().into_iter().flatten().filter_map(Value::as_str);
        modules.extend(files.filter(|file| file.ends_with(".wasm")).map(PathBuf::from));
    }
    ensure!(
        !modules.is_empty(),
        "cargo made no Wasm module: the crate needs `crate-type = [\"cdylib\"]`"
    );
    modules.sort();
    Ok(modules)
}

pub fn componentize(module: &[u8]) -> Result<Vec<u8>> {
    wit_component::ComponentEncoder::default().validate(true).module(module)?.encode()
}

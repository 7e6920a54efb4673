//! Building Rust plugins. The build script shares this file with `gaugelet plugin build`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::config::xdg;

const TARGET: &str = "wasm32-unknown-unknown";

/// A `cargo build` for Wasm. It uses the usual compiler or, if that lacks the target, the one that
/// `plugins/toolchain.sh` installs where rustup cannot add the target.
pub fn cargo() -> Result<Command> {
    let named = env::var_os("RUSTC").filter(|rustc| !rustc.is_empty());
    let usual = PathBuf::from(named.unwrap_or_else(|| "rustc".into()));
    let installed = xdg::cache_directory().map(|cache| cache.join("wasm-toolchain/bin/rustc"));
    let rustc = [usual].into_iter().chain(installed).find(|rustc| has_target(rustc)).with_context(|| {
        format!("plugins need Rust's Wasm target: run `rustup target add {TARGET}`, or `make toolchain` in Gaugelet's source")
    })?;
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--release", "--target", TARGET]);
    cargo.arg("--message-format=json-render-diagnostics");
    // Plugins are small, so optimising each as a whole costs little.
    cargo.args(["--config=profile.release.lto=true", "--config=profile.release.codegen-units=1"]);
    cargo.env("RUSTC", rustc);
    // `sdk/build.rs` says why.
    if env::var_os("RUSTC_BOOTSTRAP").is_none() {
        cargo.env("RUSTC_BOOTSTRAP", "gaugelet_sdk");
    }
    Ok(cargo)
}

fn has_target(rustc: &Path) -> bool {
    let output =
        Command::new(rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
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

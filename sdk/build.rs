//! Lets `println!` reach the host's log.
//!
//! Rust's plain Wasm target drops what is printed, unless the hook that `cargo test` uses catches it.
//! That hook is not stable. `gaugelet plugin build` allows it for this crate alone, and a compiler
//! that lacks it still builds the plugin.

use std::process::{Command, Stdio};
use std::{env, fs};

const PROBE: &str = "#![feature(internal_output_capture)]
pub fn probe(buffer: std::sync::Arc<std::sync::Mutex<Vec<u8>>>) { std::io::set_output_capture(Some(buffer)); }";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(captures_output)");
    println!("cargo::rerun-if-env-changed=RUSTC_BOOTSTRAP");
    if env::var("CARGO_CFG_TARGET_FAMILY").as_deref() == Ok("wasm") && has_hook() == Some(true) {
        println!("cargo::rustc-cfg=captures_output");
    }
}

fn has_hook() -> Option<bool> {
    let out = env::var("OUT_DIR").ok()?;
    let source = format!("{out}/probe.rs");
    fs::write(&source, PROBE).ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.args(["--crate-name=gaugelet_sdk", "--crate-type=lib", "--emit=metadata"]);
    rustc.args(["--out-dir", &out, &source]).stderr(Stdio::null());
    Some(rustc.status().ok()?.success())
}

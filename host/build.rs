//! Builds the bundled plugins as Wasm components, for the binary to embed.

#[path = "src/guest_build.rs"]
mod guest_build;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// In the order that they load. Each is the crate `gaugelet-NAME` in `plugins/NAME`.
const BUNDLE: [&str; 6] = ["containers", "mesos-stats", "gpu", "pai", "crunchstat", "summary"];

fn main() {
    for input in ["../plugins", "../sdk", "../wit", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    if let Err(error) = build_bundle() {
        println!("cargo::error={error:#}");
        // Failing is what makes cargo show the compiler's messages, and try again next time.
        std::process::exit(1);
    }
}

fn build_bundle() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").context("OUT_DIR is not set")?);
    let guests = guest_target_directory(&out);
    println!("cargo::rustc-env=GAUGELET_GUEST_TARGET_DIR={}", guests.display());

    let mut cargo = guest_build::cargo()?;
    cargo.args(["--locked", "--target-dir"]).arg(&guests);
    cargo.args(BUNDLE.map(|name| format!("--package=gaugelet-{name}")));
    // These are meant for the host's build: its CPU, its linker, clippy.
    for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(variable);
    }
    let modules = guest_build::modules(cargo)?;

    let mut table = String::new();
    for name in BUNDLE {
        let file_name = format!("gaugelet_{}.wasm", name.replace('-', "_"));
        let module = modules.iter().find(|module| module.ends_with(&file_name));
        let component = out.join(format!("{name}.wasm"));
        fs::write(
            &component,
            guest_build::componentize(
                module.with_context(|| format!("cargo made no {file_name}"))?,
            )?,
        )?;
        table += &format!("({name:?}, include_bytes!({component:?})),");
    }
    Ok(fs::write(out.join("bundle.rs"), format!("&[{table}]"))?)
}

/// Beside the profiles' directories, so that they all share one build of the plugins.
fn guest_target_directory(out: &Path) -> PathBuf {
    let build = out.ancestors().find(|directory| directory.ends_with("build"));
    build.and_then(|build| build.parent()?.parent()).unwrap_or(out).join("guests")
}

//! Builds the bundled plugins as Wasm components, for the binary to embed with the SDK and its templates.

#[path = "src/guest_build.rs"]
mod guest_build;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// In the order that they load. Each is the crate `gaugelet-NAME` in `plugins/NAME`.
const BUNDLE: [&str; 6] = ["containers", "mesos-stats", "gpu", "pai", "crunchstat", "summary"];

fn main() {
    for input in ["../plugins", "../sdk", "../wit", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    if let Err(error) = build_bundle().and_then(|()| list_authoring_files()) {
        println!("cargo::error={error:#}");
        // Failing is what makes cargo show the compiler's messages, and try again next time.
        std::process::exit(1);
    }
}

fn build_bundle() -> Result<()> {
    let out = out_directory()?;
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
        let bytes = guest_build::componentize(&fs::read(
            module.with_context(|| format!("cargo made no {file_name}"))?,
        )?)?;
        fs::write(&component, &bytes)?;
        table +=
            &format!("({name:?}, include_bytes!({component:?}), \"{:x}\"),", Sha256::digest(bytes));
    }
    Ok(fs::write(out.join("bundle.rs"), format!("&[{table}]"))?)
}

/// What `gaugelet plugin new` copies.
fn list_authoring_files() -> Result<()> {
    let repository = Path::new("..").canonicalize()?;
    let starts = ["Cargo.toml", "src", "manifest", "python/gaugelet", "templates"];
    let (mut unvisited, mut entries) =
        (starts.map(|start| Path::new("sdk").join(start)).to_vec(), Vec::new());
    while let Some(path) = unvisited.pop() {
        let whole = repository.join(&path);
        let is_source = path.extension().is_some_and(|kind| {
            ["rs", "toml", "py", "typed", "md"].iter().any(|known| kind == *known)
        });
        if whole.is_dir() && !path.ends_with("target") {
            unvisited
                .extend(fs::read_dir(whole)?.flatten().map(|entry| path.join(entry.file_name())));
        } else if is_source {
            entries.push(format!("({path:?}, include_str!({whole:?})),"));
        }
    }
    entries.sort();
    Ok(fs::write(out_directory()?.join("authoring.rs"), format!("&[{}]", entries.concat()))?)
}

fn out_directory() -> Result<PathBuf> {
    Ok(env::var_os("OUT_DIR").context("OUT_DIR is not set")?.into())
}

/// Beside the profiles' directories, so that they all share one build of the plugins.
fn guest_target_directory(out: &Path) -> PathBuf {
    let build = out.ancestors().find(|directory| directory.ends_with("build"));
    build.and_then(|build| build.parent()?.parent()).unwrap_or(out).join("guests")
}

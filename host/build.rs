//! Builds the bundled plugins as Wasm components, for the binary to embed with the SDK and its templates.
//!
//! Cargo is told of each file that goes into those, so that a change to any other file rebuilds nothing.

#[path = "src/config"]
mod config {
    pub mod xdg;
}
#[path = "src/guest_build.rs"]
mod guest_build;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// In the order that they load. Each is the crate `gaugelet-NAME` in `plugins/NAME`.
const BUNDLE: [&str; 8] =
    ["containers", "mesos-stats", "gpu", "pai", "crunchstat", "report", "node", "summary"];
/// What `gaugelet plugin new` copies into a project.
const AUTHORING_PATHS: [&str; 7] = [
    "sdk/Cargo.toml",
    "sdk/build.rs",
    "sdk/src",
    "sdk/manifest/Cargo.toml",
    "sdk/manifest/src",
    "sdk/python/gaugelet",
    "sdk/templates",
];
const AUTHORING_EXTENSIONS: [&str; 6] = ["rs", "toml", "py", "typed", "md", "yml"];

fn main() {
    if let Err(error) = run() {
        println!("cargo::error={error:#}");
        // Only a failure makes cargo show the compiler's messages, and try again next time.
        std::process::exit(1);
    }
}

fn run() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").context("OUT_DIR is not set")?);
    fs::write(out.join("bundle.rs"), build_bundle(&out)?)?;
    Ok(fs::write(out.join("authoring.rs"), list_authoring_files()?)?)
}

/// Writes the components in `out`, and returns the Rust expression that lists them.
fn build_bundle(out: &Path) -> Result<String> {
    let target_directory = guest_target_directory(out);
    println!("cargo::rustc-env=GAUGELET_GUEST_TARGET_DIR={}", target_directory.display());

    let mut cargo = guest_build::cargo()?;
    cargo.args(["--locked", "--target-dir"]).arg(&target_directory);
    cargo.args(BUNDLE.map(|name| format!("--package=gaugelet-{name}")));
    // These are meant for the host's build: its CPU, its linker, clippy.
    for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(variable);
    }
    let modules = guest_build::modules(cargo)?;

    rerun_if_changed("../Cargo.toml");
    rerun_if_changed("../Cargo.lock");
    let mut entries = String::new();
    for name in BUNDLE {
        let file_name = format!("gaugelet_{}.wasm", name.replace('-', "_"));
        let module = modules
            .iter()
            .find(|module| module.ends_with(&file_name))
            .with_context(|| format!("cargo made no {file_name}"))?;
        rerun_if_changed(format!("../plugins/{name}/Cargo.toml"));
        for source in sources_of(module)? {
            rerun_if_changed(source);
        }
        let component = guest_build::componentize(&fs::read(module)?)?;
        let file = out.join(format!("{name}.wasm"));
        fs::write(&file, &component)?;
        let sha256 = Sha256::digest(component);
        entries += &format!(
            "Bundled {{ name: {name:?}, component: include_bytes!({file:?}), sha256: \"{sha256:x}\" }},"
        );
    }
    Ok(format!("&[{entries}]"))
}

/// Reads the dep-info file that cargo writes beside a module: `MODULE: SOURCE SOURCE ...`, with `\ ` for a space in a path.
fn sources_of(module: &Path) -> Result<Vec<String>> {
    let dep_info = fs::read_to_string(module.with_extension("d"))?;
    let (_, sources) = dep_info.split_once(": ").context("cargo's dep-info lists no sources")?;
    let sources = sources.trim_end().replace("\\ ", "\0");
    Ok(sources.split(' ').map(|source| source.replace('\0', " ")).collect())
}

/// Returns the Rust expression that lists each file's path in the repository with its text.
fn list_authoring_files() -> Result<String> {
    let repository = Path::new("..").canonicalize()?;
    let mut unvisited = AUTHORING_PATHS.map(PathBuf::from).to_vec();
    let mut entries = Vec::new();
    while let Some(path) = unvisited.pop() {
        let absolute = repository.join(&path);
        let extension = path.extension().unwrap_or_default();
        if absolute.is_dir() && !path.ends_with("target") {
            for entry in fs::read_dir(absolute)? {
                unvisited.push(path.join(entry?.file_name()));
            }
        } else if AUTHORING_EXTENSIONS.iter().any(|known| extension == *known) {
            // The directories are not watched, since Python's caches change them. A new source file comes with a change to the one that imports it.
            rerun_if_changed(&absolute);
            entries.push(format!("({path:?}, include_str!({absolute:?})),"));
        }
    }
    entries.sort();
    Ok(format!("&[{}]", entries.concat()))
}

fn rerun_if_changed(path: impl AsRef<Path>) {
    println!("cargo::rerun-if-changed={}", path.as_ref().display());
}

/// The plugins are built beside the profiles' directories, so that all profiles share one build of them.
fn guest_target_directory(out: &Path) -> PathBuf {
    let build = out.ancestors().find(|directory| directory.ends_with("build"));
    build.and_then(|build| build.parent()?.parent()).unwrap_or(out).join("guests")
}

//! Building a plugin's source into one `.wasm` file with its manifest inside.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use gaugelet_manifest::{Manifest, files, version};
use gaugelet_sandbox::Package;
use gaugelet_sources::catalogue;
use gaugelet_util::text::matches;
use wasmparser::Parser;
use wit_component::StringEncoding;

use super::embedded::{TOOLCHAIN_SCRIPT, WIT};
use super::python;
use super::sections::{describes_its_world, set_manifest};
use crate::guest_build;

/// With `module`, the code is taken from that Wasm file and nothing is compiled. Returns the file written.
pub fn build(directory: &Path, module: Option<&Path>, output: Option<PathBuf>) -> Result<PathBuf> {
    let manifest_file = directory.join("plugin.toml");
    let text = fs::read_to_string(&manifest_file)
        .with_context(|| format!("cannot read {}", manifest_file.display()))?;
    let manifest_name = || manifest_file.display().to_string();
    let manifest = Manifest::parse(&text).with_context(manifest_name)?;
    manifest.asks.check().with_context(manifest_name)?;
    version::check(&manifest.version).with_context(manifest_name)?;
    version::check_host(&text, env!("CARGO_PKG_VERSION")).with_context(manifest_name)?;
    warn_of_unknown_tables(&manifest);
    let mut component = if let Some(module) = module {
        from_module(module)
            .with_context(|| format!("cannot make a component of {}", module.display()))?
    } else if directory.join("Cargo.toml").exists() {
        from_rust(directory)?
    } else if directory.join("plugin.py").exists() {
        python::build(directory)?
    } else {
        bail!(
            "{} has no Cargo.toml and no plugin.py; for another language, see --module",
            directory.display()
        );
    };
    set_manifest(&mut component, &text);

    let file = output.unwrap_or_else(|| directory.join(format!("{}.wasm", manifest.name)));
    let file = std::path::absolute(file)?;
    let package = Package::new(component, file.display().to_string())
        .context("what was built is no plugin")?;
    write_atomically(&file, &package.bytes)
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(file)
}

/// A daemon may be watching the file, and must never see a part of it.
pub fn write_atomically(file: &Path, bytes: &[u8]) -> Result<()> {
    let permissions = fs::Permissions::from_mode(0o644);
    let mut temporary =
        tempfile::Builder::new().permissions(permissions).tempfile_in(file.with_file_name(""))?;
    temporary.write_all(bytes)?;
    temporary.persist(file)?;
    Ok(())
}

/// This is only a warning, since a later Gaugelet may have such a table.
fn warn_of_unknown_tables(manifest: &Manifest) {
    for pattern in &manifest.tables {
        let is_of_cgroups = ["cgroup1.", "cgroup2:"].iter().any(|start| pattern.starts_with(start));
        if !is_of_cgroups
            && files::grant_for(pattern).is_none()
            && !catalogue().names().any(|table| matches(pattern, table))
        {
            tracing::warn!(
                "`{pattern}` in `tables` matches no table; `gaugelet plugin readings` lists them"
            );
        }
    }
}

fn from_rust(directory: &Path) -> Result<Vec<u8>> {
    let mut cargo = guest_build::cargo().or_else(|_| {
        // An author may have only this binary, and so cannot be sent to `make toolchain`.
        let status =
            Command::new("sh").args(["-c", TOOLCHAIN_SCRIPT]).stdout(Stdio::null()).status()?;
        ensure!(status.success(), "there is no Rust compiler with the Wasm target");
        guest_build::cargo()
    })?;
    cargo.arg("--manifest-path").arg(directory.join("Cargo.toml"));
    let [module] = &guest_build::modules(cargo)?[..] else {
        bail!("{} makes several Wasm modules, and a plugin is one", directory.display())
    };
    let bytes = fs::read(module)?;
    ensure!(
        describes_its_world(&bytes),
        "the crate exports no plugin: it needs `gaugelet_sdk::export!`"
    );
    guest_build::componentize(&bytes)
}

fn from_module(module: &Path) -> Result<Vec<u8>> {
    let mut bytes = fs::read(module)?;
    if Parser::is_component(&bytes) {
        return Ok(bytes);
    }
    // Code written without a bindings generator does not name its world.
    if !describes_its_world(&bytes) {
        let mut resolve = wit_parser::Resolve::default();
        let package = resolve.push_str("plugin.wit", WIT)?;
        let world = resolve.select_world(&[package], Some("plugin"))?;
        wit_component::embed_component_metadata(&mut bytes, &resolve, world, StringEncoding::UTF8)?;
    }
    guest_build::componentize(&bytes)
}

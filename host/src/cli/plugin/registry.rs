//! `gaugelet plugin push` and `gaugelet plugin pull`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use gaugelet_manifest::version;
use gaugelet_oci::Reference;
use gaugelet_sandbox::Package;

use super::output::print_lines;
use crate::authoring::build::write_atomically;
use crate::config::{RegistryFlags, Remotes};

#[derive(Args)]
pub struct Flags {
    /// TOML config file, for its `[registries]`
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub registries: RegistryFlags,
}

impl Flags {
    fn resolve(&self) -> Result<Remotes> {
        self.registries.resolve(self.config.as_deref())
    }
}

pub fn push(file: &Path, reference: &str, flags: &Flags) -> Result<()> {
    let reference = Reference::parse(reference)?;
    let Package { bytes, manifest, .. } = Package::from_file(file)?;
    version::check(&manifest.version).with_context(|| format!("plugin file {}", file.display()))?;
    let settings = flags.resolve()?.settings;
    let pinned =
        gaugelet_oci::push(&reference, &settings, bytes.into(), &manifest.name, &manifest.version)
            .with_context(|| format!("cannot push to {reference}"))?;
    print_lines([pinned.to_string()])
}

pub fn pull(reference: &str, output: Option<PathBuf>, flags: &Flags) -> Result<()> {
    let (package, _) = fetch(reference, flags)?;
    let file = match output {
        Some(file) => std::path::absolute(file)?,
        None => {
            // The registry has chosen this name, so it may not replace a file unasked.
            let file = std::path::absolute(format!("{}.wasm", package.manifest.name))?;
            let is_other = std::fs::read(&file).is_ok_and(|bytes| bytes != *package.bytes);
            anyhow::ensure!(!is_other, "{} exists; to replace it, name it with -o", file.display());
            file
        }
    };
    write_atomically(&file, &package.bytes)
        .with_context(|| format!("cannot write {}", file.display()))?;
    print_lines([file.display().to_string()])
}

/// Returns the plugin, and its reference by digest. Nothing is compiled, so a tag needs no key here.
pub fn fetch(reference: &str, flags: &Flags) -> Result<(Package, Reference)> {
    let reference = Reference::parse(reference)?;
    let remotes = flags.resolve()?;
    let pulled = remotes.pull(&reference).with_context(|| format!("plugin {reference}"))?;
    if remotes.check_pinned(&reference).is_err() {
        tracing::warn!("no signature of {} was checked; --trusted-key names a key", pulled.1);
    }
    Ok(pulled)
}

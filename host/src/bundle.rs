//! The plugins that are part of the binary.

use anyhow::{Context, Result};
use gaugelet_sandbox::Package;

struct Bundled {
    name: &'static str,
    component: &'static [u8],
    sha256: &'static str,
}

/// The build script writes this list.
const BUNDLE: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

pub fn names() -> impl Iterator<Item = &'static str> {
    BUNDLE.iter().map(|plugin| plugin.name)
}

pub fn contains(name: &str) -> bool {
    BUNDLE.iter().any(|plugin| plugin.name == name)
}

pub fn package(name: &str) -> Result<Package> {
    let plugin = BUNDLE.iter().find(|plugin| plugin.name == name).context("not in the bundle")?;
    Package::trusted(plugin.component, plugin.sha256, "bundled")
}

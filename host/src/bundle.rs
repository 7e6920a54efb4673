//! The plugins that are part of the binary.

use anyhow::{Context, Result};

use gaugelet_sandbox::Package;

/// Names, components and their hashes, written by the build script.
const BUNDLE: &[(&str, &[u8], &str)] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

pub fn names() -> impl Iterator<Item = &'static str> {
    BUNDLE.iter().map(|(name, ..)| *name)
}

pub fn package(name: &str) -> Result<Package> {
    let (_, bytes, sha256) =
        BUNDLE.iter().find(|(bundled, ..)| *bundled == name).context("not in the bundle")?;
    Package::embedded(bytes, sha256)
}

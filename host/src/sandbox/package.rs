//! A plugin's bytes and its manifest, before anything is compiled or run.

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use wasmparser::{Parser, Payload};

use super::manifest::Manifest;

/// Names and components, written by the build script.
const BUNDLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

const MANIFEST_SECTION: &str = "gaugelet:manifest";
/// A Python component takes up to 40 MB.
const LARGEST_FILE: u64 = 128 << 20;

pub struct Package {
    pub bytes: Cow<'static, [u8]>,
    pub manifest: Manifest,
    /// `None` for a plugin of the bundle.
    pub file: Option<PathBuf>,
}

impl Package {
    pub fn bundled_names() -> impl Iterator<Item = &'static str> {
        BUNDLE.iter().map(|(name, _)| *name)
    }

    pub fn bundled(name: &str) -> Result<Package> {
        let (_, bytes) =
            BUNDLE.iter().find(|(bundled, _)| *bundled == name).context("not in the bundle")?;
        Ok(Package { manifest: read_manifest(bytes)?, bytes: Cow::Borrowed(bytes), file: None })
    }

    pub fn from_file(path: &Path) -> Result<Package> {
        let read = || {
            let metadata = fs::metadata(path)?;
            ensure!(metadata.is_file(), "not a file");
            ensure!(
                metadata.len() <= LARGEST_FILE,
                "larger than the limit of {} MiB",
                LARGEST_FILE >> 20
            );
            let bytes = fs::read(path)?;
            Ok(Package {
                manifest: read_manifest(&bytes)?,
                bytes: bytes.into(),
                file: Some(path.to_owned()),
            })
        };
        read().with_context(|| format!("plugin file {}", path.display()))
    }

    pub fn origin(&self) -> String {
        self.file.as_ref().map_or_else(|| "bundled".to_owned(), |file| file.display().to_string())
    }
}

fn read_manifest(bytes: &[u8]) -> Result<Manifest> {
    ensure!(
        !bytes.starts_with(b"\x7fELF"),
        "native or precompiled code, which is never loaded; use the .wasm component"
    );
    ensure!(
        !Parser::is_core_wasm(bytes),
        "a core WebAssembly module, not a component; make one with `gaugelet plugin build`"
    );
    ensure!(Parser::is_component(bytes), "not a WebAssembly component");
    let mut found = None;
    for payload in Parser::new(0).parse_all(bytes) {
        match payload {
            Ok(Payload::CustomSection(section)) if section.name() == MANIFEST_SECTION => {
                ensure!(found.replace(section.data()).is_none(), "it has two manifests");
            }
            Ok(_) => {}
            Err(error) => bail!("cut short or damaged: {error}"),
        }
    }
    let text = found.with_context(|| {
        format!("it has no manifest (a custom section named `{MANIFEST_SECTION}`)")
    })?;
    Manifest::parse(&String::from_utf8_lossy(text)).map_err(|error| anyhow!("manifest: {error}"))
}

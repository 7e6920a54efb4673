//! A plugin's bytes and its manifest, before anything is compiled or run.

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gaugelet_manifest::Manifest;
use sha2::{Digest, Sha256};
use wasmparser::{Parser, Payload};

/// Names and components, written by the build script.
const BUNDLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

/// Of `gaugelet:plugin`.
pub const WIT_VERSION: &str = "1.0.0";
pub const MANIFEST_SECTION: &str = "gaugelet:manifest";
/// A Python component takes up to 40 MB.
const LARGEST_FILE: u64 = 128 << 20;

pub struct Package {
    pub bytes: Cow<'static, [u8]>,
    pub sha256: String,
    pub manifest: Manifest,
    /// The interfaces that it imports, with their versions.
    pub imports: Vec<String>,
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
        Package::new(Cow::Borrowed(bytes), None)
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
            Package::new(fs::read(path)?.into(), Some(path.to_owned()))
        };
        read().with_context(|| format!("plugin file {}", path.display()))
    }

    pub fn new(bytes: Cow<'static, [u8]>, file: Option<PathBuf>) -> Result<Package> {
        let (manifest, imports) = read_component(&bytes)?;
        Ok(Package {
            sha256: format!("{:x}", Sha256::digest(&bytes)),
            bytes,
            manifest,
            imports,
            file,
        })
    }

    pub fn origin(&self) -> String {
        self.file.as_ref().map_or_else(|| "bundled".to_owned(), |file| file.display().to_string())
    }
}

fn read_component(bytes: &[u8]) -> Result<(Manifest, Vec<String>)> {
    ensure!(
        !bytes.starts_with(b"\x7fELF"),
        "native or precompiled code, which is never loaded; use the .wasm component"
    );
    ensure!(
        !Parser::is_core_wasm(bytes),
        "a core WebAssembly module, not a component; make one with `gaugelet plugin build`"
    );
    ensure!(Parser::is_component(bytes), "not a WebAssembly component");
    let (mut found, mut depth, mut imports, mut exports) = (None, 0, Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(bytes) {
        match payload {
            Ok(Payload::CustomSection(section)) if section.name() == MANIFEST_SECTION => {
                ensure!(found.replace(section.data()).is_none(), "it has two manifests");
            }
            Ok(Payload::Version { .. }) => depth += 1,
            Ok(Payload::End(_)) => depth -= 1,
            Ok(Payload::ComponentImportSection(section)) if depth == 1 => {
                imports.extend(
                    section
                        .into_iter()
                        .map_while(Result::ok)
                        .map(|import| import.name.name.to_owned()),
                );
            }
            Ok(Payload::ComponentExportSection(section)) if depth == 1 => {
                exports.extend(
                    section
                        .into_iter()
                        .map_while(Result::ok)
                        .map(|export| export.name.name.to_owned()),
                );
            }
            Ok(_) => {}
            Err(error) => bail!("cut short or damaged: {error}"),
        }
    }
    // Before the manifest, whose keys may be newer too.
    imports.iter().chain(&exports).try_for_each(|interface| check_version(interface))?;
    ensure!(
        exports.iter().any(|name| name.starts_with("gaugelet:plugin/guest@")),
        "cut short, or no plugin: it does not export gaugelet:plugin/guest"
    );
    let text = found.with_context(|| {
        format!("it has no manifest (a custom section named `{MANIFEST_SECTION}`)")
    })?;
    let manifest = Manifest::parse(&String::from_utf8_lossy(text));
    Ok((manifest.map_err(|error| anyhow!("manifest: {error}"))?, imports))
}

fn check_version(interface: &str) -> Result<()> {
    let Some((_, wanted)) =
        interface.strip_prefix("gaugelet:plugin/").and_then(|rest| rest.split_once('@'))
    else {
        return Ok(());
    };
    let numbers =
        |version: &str| [0, 1].map(|index| version.split('.').nth(index)?.parse::<u32>().ok());
    let (theirs, ours) = (numbers(wanted), numbers(WIT_VERSION));
    ensure!(
        theirs[0] == ours[0] && theirs[1] <= ours[1],
        "it wants gaugelet:plugin@{}, and this host offers {WIT_VERSION}; upgrade Gaugelet, or build the plugin with this version's SDK",
        crate::text::excerpt(wanted)
    );
    Ok(())
}

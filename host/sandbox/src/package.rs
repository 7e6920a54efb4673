//! A plugin's bytes and its manifest, before anything is compiled or run.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gaugelet_manifest::{Manifest, version};
use gaugelet_util::text::excerpt;
use sha2::{Digest, Sha256};
use wasmparser::{Chunk, Parser, Payload};

/// The version of `gaugelet:plugin` that this host offers.
pub const WIT_VERSION: &str = "1.0.0";
pub const MANIFEST_SECTION: &str = "gaugelet:manifest";
const MAX_NESTING: usize = 32;
/// A Python component takes up to 40 MB.
pub const MAX_FILE_BYTES: u64 = 128 << 20;

pub struct Package {
    pub bytes: Cow<'static, [u8]>,
    pub sha256: String,
    pub manifest: Manifest,
    /// The interfaces that the plugin imports, with their versions.
    pub imports: Vec<String>,
    /// Where the plugin came from, as messages name it.
    pub origin: String,
    /// A trusted plugin is as confined as any other, but is assumed not to be hostile: it compiles at
    /// full priority, is charged for its series at their real size, and is evicted last.
    pub is_trusted: bool,
}

impl Package {
    /// `sha256` is taken as given, to save hashing the bytes at each start.
    pub fn trusted(bytes: &'static [u8], sha256: &str, origin: &str) -> Result<Package> {
        let (manifest, imports) = read_component(bytes)?;
        Ok(Package {
            bytes: Cow::Borrowed(bytes),
            sha256: sha256.to_owned(),
            manifest,
            imports,
            origin: origin.to_owned(),
            is_trusted: true,
        })
    }

    pub fn from_file(path: &Path) -> Result<Package> {
        let read = || {
            let metadata = fs::metadata(path)?;
            ensure!(metadata.is_file(), "not a file");
            ensure!(
                metadata.len() <= MAX_FILE_BYTES,
                "larger than the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            );
            Package::new(fs::read(path)?, path.display().to_string())
        };
        read().with_context(|| format!("plugin file {}", path.display()))
    }

    pub fn new(bytes: Vec<u8>, origin: String) -> Result<Package> {
        let (manifest, imports) = read_component(&bytes)?;
        let sha256 = format!("{:x}", Sha256::digest(&bytes));
        Ok(Package { bytes: bytes.into(), sha256, manifest, imports, origin, is_trusted: false })
    }
}

/// The sections of a component that the host needs before it compiles.
#[derive(Default)]
struct Outline<'a> {
    manifests: Vec<&'a [u8]>,
    imports: Vec<String>,
    exports: Vec<String>,
}

impl<'a> Outline<'a> {
    /// Skips the code sections, since `Parser::parse_all` would visit every function and take a tenth of a short run's time.
    fn read(&mut self, mut parser: Parser, mut bytes: &'a [u8], depth: usize) -> Result<()> {
        ensure!(depth <= MAX_NESTING, "it is nested too deeply");
        loop {
            let Chunk::Parsed { consumed, payload } = parser.parse(bytes, true)? else {
                bail!("it ends early")
            };
            bytes = &bytes[consumed..];
            match payload {
                Payload::End(_) => return Ok(()),
                Payload::CustomSection(section) if section.name() == MANIFEST_SECTION => {
                    self.manifests.push(section.data())
                }
                Payload::ComponentImportSection(section) if depth == 0 => {
                    for import in section.into_iter().map_while(Result::ok) {
                        self.imports.push(import.name.name.to_owned());
                    }
                }
                Payload::ComponentExportSection(section) if depth == 0 => {
                    for export in section.into_iter().map_while(Result::ok) {
                        self.exports.push(export.name.name.to_owned());
                    }
                }
                Payload::CodeSectionStart { size, .. } => {
                    parser.skip_section();
                    bytes = bytes.get(size as usize..).context("it ends early")?;
                }
                Payload::ModuleSection { parser, unchecked_range }
                | Payload::ComponentSection { parser, unchecked_range } => {
                    let length = unchecked_range.len();
                    let (inner, rest) = bytes.split_at_checked(length).context("it ends early")?;
                    self.read(parser, inner, depth + 1)?;
                    bytes = rest;
                }
                _ => {}
            }
        }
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
    let mut outline = Outline::default();
    outline.read(Parser::new(0), bytes, 0).context("cut short or damaged")?;
    let Outline { manifests, imports, exports } = outline;
    ensure!(manifests.len() < 2, "it has two manifests");
    // The version is checked first, because a newer plugin's manifest may have keys that are unknown here.
    for interface in imports.iter().chain(&exports) {
        check_version(interface)?;
    }
    ensure!(
        exports.iter().any(|name| name.starts_with("gaugelet:plugin/guest@")),
        "cut short, or no plugin: it does not export gaugelet:plugin/guest"
    );
    let text = manifests.first().with_context(|| {
        format!("it has no manifest (a custom section named `{MANIFEST_SECTION}`)")
    })?;
    let text = String::from_utf8_lossy(text);
    version::check_host(&text, env!("CARGO_PKG_VERSION"))?;
    Ok((Manifest::parse(&text).context("manifest")?, imports))
}

fn check_version(interface: &str) -> Result<()> {
    let Some((_, wanted)) =
        interface.strip_prefix("gaugelet:plugin/").and_then(|rest| rest.split_once('@'))
    else {
        return Ok(());
    };
    let (wanted_major, wanted_minor) = major_and_minor(wanted);
    let (major, minor) = major_and_minor(WIT_VERSION);
    ensure!(
        wanted_major == major && wanted_minor <= minor,
        "it wants gaugelet:plugin@{}, and this host offers {WIT_VERSION}; upgrade Gaugelet, or build the plugin with this version's SDK",
        excerpt(wanted)
    );
    Ok(())
}

fn major_and_minor(version: &str) -> (Option<u32>, Option<u32>) {
    let mut numbers = version.split('.').map(|part| part.parse().ok());
    (numbers.next().flatten(), numbers.next().flatten())
}

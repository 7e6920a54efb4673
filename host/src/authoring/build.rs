//! From a plugin's source to one `.wasm` file with its manifest inside.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use gaugelet_manifest::Manifest;
use wasmparser::{Parser, Payload};
use wit_component::StringEncoding;

use super::{WIT, python};
use crate::guest_build;
use gaugelet_sandbox::{MANIFEST_SECTION, Package};
use gaugelet_sources::catalogue;
use gaugelet_util::text::matches;

const TOOLCHAIN_SCRIPT: &str = include_str!("../../../plugins/toolchain.sh");

/// `module` is a core module that another compiler made. Returns the file written.
pub fn build(directory: &Path, module: Option<&Path>, output: Option<PathBuf>) -> Result<PathBuf> {
    let manifest_file = directory.join("plugin.toml");
    let text = fs::read_to_string(&manifest_file)
        .with_context(|| format!("cannot read {}", manifest_file.display()))?;
    let manifest_name = || manifest_file.display().to_string();
    let manifest = Manifest::parse(&text).with_context(manifest_name)?;
    manifest.asks.check().with_context(manifest_name)?;
    warn_of_idle_patterns(&manifest);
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

    // In one step, since a daemon may be watching the file.
    let file = std::path::absolute(
        output.unwrap_or_else(|| directory.join(format!("{}.wasm", manifest.name))),
    )?;
    let cannot = || format!("cannot write {}", file.display());
    let permissions = fs::Permissions::from_mode(0o644);
    let mut draft = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(file.with_file_name(""))
        .with_context(cannot)?;
    draft.write_all(&component).with_context(cannot)?;
    Package::new(component, None).context("what was built is no plugin")?;
    draft.persist(&file).with_context(cannot)?;
    Ok(file)
}

/// Only a warning, since a later Gaugelet may have such a table.
fn warn_of_idle_patterns(manifest: &Manifest) {
    for pattern in &manifest.tables {
        let is_of_cgroups = ["cgroup1.", "cgroup2:"].iter().any(|start| pattern.starts_with(start));
        if !is_of_cgroups && !catalogue().names().any(|table| matches(pattern, table)) {
            tracing::warn!(
                "`{pattern}` in `tables` matches no table; `gaugelet plugin readings` lists them"
            );
        }
    }
}

fn from_rust(directory: &Path) -> Result<Vec<u8>> {
    let mut cargo = guest_build::cargo().or_else(|_| {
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
        has_section(&bytes, |name| name.starts_with("component-type")),
        "the crate exports no plugin: it needs `gaugelet_sdk::export!`"
    );
    guest_build::componentize(&bytes)
}

fn from_module(module: &Path) -> Result<Vec<u8>> {
    let mut bytes = fs::read(module)?;
    if Parser::is_component(&bytes) {
        return Ok(bytes);
    }
    // A bindings generator leaves the world in the module. Hand-written code has none.
    if !has_section(&bytes, |name| name.starts_with("component-type")) {
        let mut resolve = wit_parser::Resolve::default();
        let package = resolve.push_str("plugin.wit", WIT)?;
        let world = resolve.select_world(&[package], Some("plugin"))?;
        wit_component::embed_component_metadata(&mut bytes, &resolve, world, StringEncoding::UTF8)?;
    }
    guest_build::componentize(&bytes)
}

/// Makes `text` the component's one manifest, whatever an earlier build left in it.
fn set_manifest(component: &mut Vec<u8>, text: &str) {
    let payloads = Parser::new(0).parse_all(component).map_while(Result::ok);
    let manifests = payloads.filter_map(|payload| match payload {
        Payload::CustomSection(section) if section.name() == MANIFEST_SECTION => {
            Some(section.data_offset()..section.data_offset() + section.data().len())
        }
        _ => None,
    });
    let manifests: Vec<_> = manifests.collect();
    if matches!(&manifests[..], [only] if component[only.clone()] == *text.as_bytes()) {
        return;
    }
    // Each is blanked with its name, in place, since removing one would change the size of every module around it.
    for data in manifests {
        component[data.start - MANIFEST_SECTION.len()..data.end].fill(b' ');
    }
    append_section(component, MANIFEST_SECTION, text.as_bytes());
}

fn has_section(wasm: &[u8], is_it: impl Fn(&str) -> bool) -> bool {
    let mut payloads = Parser::new(0).parse_all(wasm).map_while(Result::ok);
    payloads
        .any(|payload| matches!(payload, Payload::CustomSection(section) if is_it(section.name())))
}

fn append_section(wasm: &mut Vec<u8>, name: &str, data: &[u8]) {
    // LEB128, padded to five bytes as the format allows.
    let length = |count: usize| {
        [0, 7, 14, 21, 28]
            .map(|shift| (count >> shift) as u8 & 0x7f | if shift < 28 { 0x80 } else { 0 })
    };
    let body = [&length(name.len()), name.as_bytes(), data].concat();
    wasm.extend([&[0][..], &length(body.len()), &body].concat());
}

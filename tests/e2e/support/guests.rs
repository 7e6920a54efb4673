//! The plugins in `tests/guests`, built once a run by `gaugelet plugin build`.

use std::sync::LazyLock;

use super::binary::{gaugelet, once};
use super::common::{repository, stdout_of};
use super::needs;
use super::tree::Tree;

pub static PROBE: LazyLock<String> = LazyLock::new(|| build("tests/guests/probe"));
pub static CONFORMANCE: LazyLock<String> = LazyLock::new(|| build("tests/guests/conformance"));
pub static ROGUE: LazyLock<String> = LazyLock::new(|| build("tests/guests/rogue"));
pub static TEAM_COST: LazyLock<String> = LazyLock::new(|| build("sdk/examples/team-cost"));
pub static OWNERS: LazyLock<String> = LazyLock::new(|| build("sdk/examples/owners"));

/// Builds the workspace's crate in `directory`, and returns the path of the plugin.
pub fn build(directory: &str) -> String {
    let target = env!("GAUGELET_GUEST_TARGET_DIR");
    let file = format!("{target}/{}.wasm", directory.rsplit('/').next().unwrap());
    // The guest has no compiler, so `make test-guest` builds the probe beforehand.
    if needs::is_in_guest() {
        return file;
    }
    let mut command = gaugelet(&["plugin", "build", "--output", &file]);
    command.arg(repository().join(directory)).env("CARGO_TARGET_DIR", target);
    stdout_of(&mut command).trim().to_owned()
}

/// A plugin's bytes with some text replaced by other text of the same length.
pub fn patched(file: &str, from: &str, to: &str) -> Vec<u8> {
    let mut bytes = std::fs::read(file).unwrap();
    let starts: Vec<usize> =
        (0..bytes.len()).filter(|start| bytes[*start..].starts_with(from.as_bytes())).collect();
    assert!(!starts.is_empty(), "no `{from}` in {file}");
    for start in starts {
        bytes[start..start + from.len()].copy_from_slice(to.as_bytes());
    }
    bytes
}

/// The rogue plugin as version `0.0.DIGIT`.
pub fn rogue_version(digit: u8) -> Vec<u8> {
    patched(&ROGUE, "version = \"0.0.1\"", &format!("version = \"0.0.{digit}\""))
}

/// The rogue plugin as version 0.0.9, which starts well and then fails in each collection.
pub fn broken_rogue() -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rogue_version(9)).unwrap();
    patched(file.path().to_str().unwrap(), "default = \"nothing\"", "default = \"panic\"  ")
}

/// The probe's lines for a tree. Each reading is `TYPE TABLE KEY`.
pub fn probe(tree: &Tree, readings: &[&str]) -> String {
    let setting = format!("probe.readings={readings:?}");
    once(&["--root", tree.root(), "--format", "text", "--plugin", &PROBE, "--set", &setting])
}

//! The SDK, its templates and the WIT, as they are embedded in the binary.

pub const WIT: &str = include_str!("../../../wit/plugin.wit");

/// Each file's path in the repository, and its text. The build script writes this list.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/authoring.rs"));

/// The files beneath `directory`, each with its path from there and its text.
pub fn files_in(directory: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().filter_map(move |(path, text)| {
        Some((path.strip_prefix(directory)?.strip_prefix('/')?, *text))
    })
}

//! What a plugin's author does: make a project, build it, and check the result.

pub mod build;
pub mod check;
pub mod project;
mod python;

/// The files that the build script embeds, by their paths in the repository.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/authoring.rs"));

/// Each with its path beneath `directory`.
fn files_in(directory: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().filter_map(move |(path, text)| {
        Some((path.strip_prefix(directory)?.strip_prefix('/')?, *text))
    })
}

const WIT: &str = include_str!("../../../wit/plugin.wit");

//! The files that a plugin's author needs, as they are embedded in the binary.

pub const WIT: &str = include_str!("../../../wit/plugin.wit");
pub const TOOLCHAIN_SCRIPT: &str = include_str!("../../../plugins/toolchain.sh");

/// Each file's path in the repository, and its text. The build script writes this list.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/authoring.rs"));

/// The files beneath `directory`, each with its path from there and its text.
pub fn files_in(directory: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().filter_map(move |(path, text)| {
        Some((path.strip_prefix(directory)?.strip_prefix('/')?, *text))
    })
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use super::FILES;

    /// The build script goes by file extension, and does not notice a new file until another one changes.
    #[test]
    fn every_file_of_the_sdk_is_embedded() {
        let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let mut unvisited =
            ["sdk/src", "sdk/manifest/src", "sdk/python/gaugelet"].map(PathBuf::from).to_vec();
        while let Some(path) = unvisited.pop() {
            let absolute = repository.join(&path);
            if absolute.is_file() {
                let is_embedded = FILES.iter().any(|(embedded, _)| path == Path::new(embedded));
                assert!(is_embedded, "{} is missing; see host/build.rs", path.display());
                continue;
            }
            for entry in absolute.read_dir().unwrap() {
                let name = entry.unwrap().file_name();
                if name != "__pycache__" && !name.to_string_lossy().starts_with('.') {
                    unvisited.push(path.join(name));
                }
            }
        }
    }
}

//! Reading the machine's small files, most of which some machines lack.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::files::{is_absence, names_in, read_text, read_texts};
use gaugelet_model::health::Health;

/// The files of one table. Paths are relative to `root`.
pub struct Files<'a> {
    pub root: &'a Path,
    pub health: &'a Health,
    /// Whether a file has blocked, so that the table is incomplete.
    pub has_blocked: bool,
}

impl Files<'_> {
    /// A file's trimmed text, if it has any.
    pub fn text(&mut self, file: impl AsRef<Path>) -> Option<String> {
        let path = self.root.join(file);
        self.accept(&path, read_text(&path))
    }

    /// As [`text`](Files::text), for several files of one directory at the cost of one.
    pub fn texts(&mut self, directory: &str, names: &[&str]) -> Vec<Option<String>> {
        let directory = self.root.join(directory);
        let paths: Vec<_> = names.iter().map(|name| directory.join(name)).collect();
        let reads = paths.iter().zip(read_texts(&paths, self.health));
        reads.map(|(path, read)| self.accept(path, read)).collect()
    }

    /// The rest of the first line that starts with `prefix`, in the first of `files` that has one.
    pub fn line_after(&mut self, files: &[&str], prefix: &str) -> Option<String> {
        files.iter().find_map(|file| {
            let text = self.text(file)?;
            text.lines().find_map(|line| line.strip_prefix(prefix)).map(str::to_owned)
        })
    }

    pub fn names_starting(&self, directory: &Path, prefix: &str) -> BTreeSet<String> {
        let mut names = names_in(&self.root.join(directory));
        names.retain(|name| name.starts_with(prefix));
        names
    }

    fn accept(&mut self, path: &Path, read: io::Result<String>) -> Option<String> {
        match read {
            Ok(text) if !text.trim().is_empty() => return Some(text.trim().to_owned()),
            Ok(_) => {}
            // Some identifiers are for root alone, which is no fault.
            Err(error) if is_absence(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
            }
            Err(error) if is_blocked(&error) => self.has_blocked = true,
            Err(error) => self.health.unreadable(path, &error),
        }
        None
    }
}

//! Gaugelet's directories among the user's, by the XDG convention. The build script shares this file.

use std::env;
use std::path::PathBuf;

pub fn cache_directory() -> Option<PathBuf> {
    directory("XDG_CACHE_HOME", ".cache")
}

pub fn directory(variable: &str, default_in_home: &str) -> Option<PathBuf> {
    let base = path_in(variable).or_else(|| Some(path_in("HOME")?.join(default_in_home)))?;
    Some(base.join("gaugelet"))
}

/// The path in an environment variable. The convention ignores a relative path.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

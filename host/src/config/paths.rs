//! Paths in flags and in the config file, and the directories that are used by default.

use std::any::TypeId;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Command;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::xdg;

/// The directory that systemd gives the service, or else the user's.
pub fn cache_directory() -> Option<PathBuf> {
    xdg::path_in("CACHE_DIRECTORY").or_else(xdg::cache_directory)
}

/// The directory that systemd gives the service, or else the user's.
pub fn state_directory() -> Option<PathBuf> {
    xdg::path_in("STATE_DIRECTORY").or_else(|| xdg::directory("XDG_STATE_HOME", ".local/state"))
}

/// The word `none` in place of a path turns a feature off.
pub fn unless_none(path: Option<PathBuf>) -> Option<PathBuf> {
    path.filter(|path| path != Path::new("none"))
}

/// Replaces a leading `~` with the home directory, since a shell does that neither after `--flag=` nor
/// in a file. Refuses `~user` and `$VARIABLE`.
pub fn expand_home(path: &Path) -> Result<PathBuf> {
    if let Ok(rest) = path.strip_prefix("~") {
        let home = std::env::home_dir().context("`~` means nothing without a home directory")?;
        return Ok(home.join(rest));
    }
    match path.to_string_lossy().split('/').next() {
        Some(first) if first.starts_with(['~', '$']) => {
            bail!("`{first}` is not expanded here; write the whole path, or begin it with `~/`")
        }
        _ => Ok(path.to_owned()),
    }
}

/// Makes every path argument of a command and its subcommands go through [`expand_home`].
pub fn with_expanded_paths(command: Command) -> Command {
    command.mut_subcommands(with_expanded_paths).mut_args(|argument| {
        if argument.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
            argument.value_parser(PathBufValueParser::new().try_map(|path| expand_home(&path)))
        } else {
            argument
        }
    })
}

//! Paths that begin with `~`. A shell expands it neither after `--flag=` nor in a file.

use std::any::TypeId;
use std::path::{Path, PathBuf};

use clap::Command;
use clap::builder::{PathBufValueParser, TypedValueParser};

/// Puts the home directory in place of a leading `~`, and refuses what else only a shell could expand.
pub fn expand_home(path: &Path) -> Result<PathBuf, String> {
    if let Ok(rest) = path.strip_prefix("~") {
        let home = std::env::home_dir().ok_or("`~` means nothing without a home directory")?;
        return Ok(home.join(rest));
    }
    match path.to_string_lossy().split('/').next() {
        Some(first) if first.starts_with(['~', '$']) => Err(format!(
            "`{first}` is not expanded here; write the whole path, or begin it with `~/`"
        )),
        _ => Ok(path.to_owned()),
    }
}

/// Has every path argument of a command and its subcommands go through [`expand_home`].
pub fn with_expanded_paths(command: Command) -> Command {
    command.mut_subcommands(with_expanded_paths).mut_args(|argument| {
        if argument.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
            argument.value_parser(PathBufValueParser::new().try_map(|path| expand_home(&path)))
        } else {
            argument
        }
    })
}

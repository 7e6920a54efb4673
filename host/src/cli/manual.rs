//! `gaugelet completions`, and the man pages that the packages hold. Both come from the flags' own help.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, print};

const EPILOGUE: &str = "\
The packages read /etc/gaugelet/config.toml, which lists every key. The whole manual is in /usr/share/doc/gaugelet, \
or in share/doc/gaugelet of the tarball.";

pub fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut for_people(), "gaugelet", &mut script);
    print(&script)
}

pub fn write_man_pages(directory: &Path) -> Result<()> {
    let command = for_people().after_long_help(EPILOGUE);
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .with_context(|| format!("cannot write to {}", directory.display()))
}

/// Completion scripts would offer the hidden commands too.
fn for_people() -> Command {
    let all = Cli::command();
    Command::new("gaugelet")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .args(all.get_arguments().cloned())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

//! `gaugelet completions`, and the man pages that the packages hold. Both come from the flags' own help.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use super::console::print;

const EPILOGUE: &str = "\
The packages read /etc/gaugelet/config.toml, which lists every key. The whole manual is in /usr/share/doc/gaugelet, \
or in share/doc/gaugelet of the tarball.";

pub fn print_completions(cli: &Command, shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut without_hidden_commands(cli), "gaugelet", &mut script);
    print(&script)
}

pub fn write_man_pages(cli: &Command, directory: &Path) -> Result<()> {
    let command = without_hidden_commands(cli).after_long_help(EPILOGUE);
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .with_context(|| format!("cannot write to {}", directory.display()))
}

/// Copies the command line without its hidden subcommands, which completion scripts would offer.
fn without_hidden_commands(cli: &Command) -> Command {
    Command::new("gaugelet")
        .version(env!("CARGO_PKG_VERSION"))
        .about(cli.get_about().cloned().unwrap_or_default())
        .args(cli.get_arguments().cloned())
        .subcommands(cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

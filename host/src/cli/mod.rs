//! The command line. This file parses it and calls the subcommand, which has a module of its own.

mod console;
mod crunchstat;
mod daemon;
mod demo;
mod doctor;
mod limit;
mod logging;
mod manual;
mod once;
mod plugin;
mod record;
mod reload;
mod report;
mod run;
mod serve;
mod stop;
mod top;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use gaugelet_sandbox::compiler;
use gaugelet_sources::gpu;
use tracing::Level;

use self::console::fail;
use crate::config::{CollectFlags, with_expanded_paths};
use crate::startup::block_on;

/// The exit status for a command line that does not parse.
const USAGE_ERROR: u8 = 2;

/// Container and GPU metrics from sandboxed WebAssembly plugins
#[derive(Parser)]
#[command(name = "gaugelet", version)]
struct Cli {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(serve::Flags),
    /// Collect, print the result and exit
    Once(once::Flags),
    /// Show what each workload uses, live
    Top(top::Flags),
    /// Show what ended containers, jobs, pods and units used, and how they ended
    Report(report::Flags),
    /// Run a command in a cgroup of its own, and report what it uses
    Run(Box<run::Flags>),
    /// Change the CPU and memory limits of a running job, cgroup or container
    Limit(limit::Flags),
    /// Stand in for Arvados crunchstat, with its flags and exit codes
    #[command(disable_help_flag = true)]
    Crunchstat {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Save this machine's readings in a file, for --replay
    Record(record::Flags),
    /// Say what this machine offers, and what each missing thing costs
    Doctor(CollectFlags),
    /// Show every bundled plugin at work on a recording; it needs no root, Docker or GPU
    Demo(demo::Flags),
    /// Make, build, check, inspect or list plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    ManPages { directory: PathBuf },
    #[command(name = gpu::CHILD_COMMAND, hide = true)]
    NvmlChild { library: OsString },
    #[command(name = compiler::CHILD_COMMAND, hide = true)]
    CompileChild { cpu_seconds: u64, memory_bytes: u64, niceness: i32 },
    #[command(name = gaugelet_oci::child::COMMAND, hide = true)]
    PullChild,
}

pub fn main() -> ExitCode {
    if let Some(status) = run_as_crunchstat() {
        return status;
    }
    let matches = with_expanded_paths(Cli::command()).try_get_matches();
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) => match error.kind() {
            ErrorKind::DisplayHelp
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            | ErrorKind::DisplayVersion => error.exit(),
            _ => return fail(&format_usage_error(error), USAGE_ERROR),
        },
    };
    logging::start(cli.log_level);
    let outcome = match cli.command {
        Command::Serve(flags) => {
            gaugelet_util::heap::restart_tuned();
            block_on(serve::run(flags))
        }
        Command::Once(flags) => block_on(once::run(flags)),
        Command::Top(flags) => block_on(top::run(flags)),
        Command::Report(flags) => block_on(report::run(flags)),
        Command::Completions { shell } => manual::print_completions(&Cli::command(), shell),
        Command::ManPages { directory } => manual::write_man_pages(&Cli::command(), &directory),
        Command::Run(flags) => return run::run(*flags),
        Command::Limit(flags) => block_on(limit::run(flags)),
        Command::Crunchstat { arguments } => return crunchstat::main(crunchstat::NAME, arguments),
        Command::Record(flags) => block_on(record::run(flags)),
        Command::Doctor(flags) => block_on(doctor::run(flags)),
        Command::Demo(flags) => block_on(demo::run(flags)),
        Command::CompileChild { cpu_seconds, memory_bytes, niceness } => {
            compiler::run_child(cpu_seconds, memory_bytes, niceness)
        }
        Command::PullChild => gaugelet_oci::child::run(),
        Command::Plugin(command) => plugin::run(command),
        Command::NvmlChild { library } => gpu::child::run(&library),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&format!("{error:#}"), 1),
    }
}

/// Runs `gaugelet crunchstat` or a link named `crunchstat`, and returns `None` for anything else.
/// This comes before clap, which would take a `--` or a `--log-level` that is not meant for it.
fn run_as_crunchstat() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let mut program = arguments.next()?;
    if Path::new(&program).file_name()? != crunchstat::NAME {
        if arguments.next()? != crunchstat::NAME {
            return None;
        }
        program.push(" ");
        program.push(crunchstat::NAME);
    }
    logging::start(Level::INFO);
    Some(crunchstat::main(&program.to_string_lossy(), arguments))
}

/// Puts clap's message and its tips on one line, without the usage text or the pointer to `--help`.
fn format_usage_error(mut error: clap::Error) -> String {
    error.remove(ContextKind::Usage);
    let without_help = clap::Command::default().disable_help_flag(true);
    let text = error.with_cmd(&without_help).to_string();
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines.join(" ").trim_start_matches("error: ").replace(" tip: ", "; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usage_error_is_one_line_with_its_tip_and_no_usage_text() {
        for (line, expected) in [
            (
                "gaugelet once --formt json",
                "unexpected argument '--formt' found; a similar argument exists: '--format'",
            ),
            ("gaugelet limit", "the following required arguments were not provided: <TARGET>"),
        ] {
            let error = Cli::command().try_get_matches_from(line.split(' ')).unwrap_err();
            assert_eq!(format_usage_error(error), expected);
        }
    }
}

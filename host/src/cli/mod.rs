//! The command line.

mod crunchstat;
mod demo;
mod doctor;
mod limit;
mod logging;
mod manual;
mod once;
mod plugin;
mod record;
mod reload;
mod run;
mod serve;
mod top;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

use crate::config::{CollectFlags, with_expanded_paths};
use crate::startup::block_on;
use gaugelet_outputs::lines::to_stderr;
use gaugelet_sandbox::compiler;
use gaugelet_sources::gpu;
use gaugelet_util::text::printable;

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
}

pub fn main() -> ExitCode {
    if let Some(status) = as_crunchstat() {
        return status;
    }
    let arguments = with_expanded_paths(Cli::command()).try_get_matches();
    let cli = match arguments.and_then(|arguments| Cli::from_arg_matches(&arguments)) {
        Ok(cli) => cli,
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(error) => return fail(&one_line(&error), 2),
    };
    logging::start(cli.log_level);
    let outcome = match cli.command {
        Command::Serve(flags) => {
            gaugelet_util::heap::restart_tuned();
            block_on(serve::run(flags))
        }
        Command::Once(flags) => block_on(once::run(flags)),
        Command::Top(flags) => block_on(top::run(flags)),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::ManPages { directory } => manual::write_man_pages(&directory),
        Command::Run(flags) => return run::run(*flags),
        Command::Limit(flags) => block_on(limit::run(flags)),
        Command::Crunchstat { arguments } => return crunchstat::main(crunchstat::NAME, arguments),
        Command::Record(flags) => block_on(record::run(flags)),
        Command::Doctor(flags) => block_on(doctor::run(flags)),
        Command::Demo(flags) => block_on(demo::run(flags)),
        Command::CompileChild { cpu_seconds, memory_bytes, niceness } => {
            compiler::run_child(cpu_seconds, memory_bytes, niceness)
        }
        Command::Plugin(command) => plugin::run(command),
        Command::NvmlChild { library } => gpu::child::run(&library),
    };
    outcome.map_or_else(|error| fail(&format!("{error:#}"), 1), |()| ExitCode::SUCCESS)
}

/// Before clap, which would take a `--` or a `--log-level` that is not meant for it.
fn as_crunchstat() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let mut program = arguments.next()?;
    if Path::new(&program).file_name()? != crunchstat::NAME {
        program.push(" ");
        program.push(arguments.next().filter(|command| command == crunchstat::NAME)?);
    }
    logging::start(Level::INFO);
    Some(crunchstat::main(&program.to_string_lossy(), arguments))
}

fn fail(message: &str, status: u8) -> ExitCode {
    to_stderr(&format!("gaugelet: {}\n", printable(message)));
    ExitCode::from(status)
}

/// clap's complaint and its tips, without the usage text.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines = lines.take_while(|line| {
        !line.starts_with("Usage:") && !line.starts_with("For more information")
    });
    lines.collect::<Vec<_>>().join(" ").trim_start_matches("error: ").replace(" tip: ", "; ")
}

/// Writes data to stdout: byte for byte, except that a terminal gets no control characters.
fn print(data: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = if stdout.is_terminal() {
        String::from_utf8_lossy(data)
            .lines()
            .try_for_each(|line| writeln!(stdout, "{}", printable(line)))
    } else {
        stdout.write_all(data)
    };
    match written.and_then(|()| stdout.flush()) {
        // As in `gaugelet once | head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to stdout"),
    }
}

fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

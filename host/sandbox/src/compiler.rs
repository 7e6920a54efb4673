//! Compiling in a child process, the same binary. That bounds what a hostile file can cost, keeps the
//! work out of scrapes' way, and gives the compiler's memory back.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, nice, set_parent_process_death_signal, setrlimit,
};

use super::Limits;
use super::engine::configured;
use gaugelet_util::text::excerpt;

/// The hidden subcommand that runs [`run_child`].
pub const CHILD_COMMAND: &str = "compile-child";

#[derive(Args)]
pub struct ChildFlags {
    seconds: u64,
    bytes: u64,
    niceness: i32,
}

/// Native code for `wasm`.
pub(super) fn compile(wasm: &[u8], limits: &Limits, is_urgent: bool) -> Result<Vec<u8>> {
    let numbers = [
        limits.compile_time.as_secs().max(1),
        limits.compile_memory as u64,
        if is_urgent { 0 } else { 10 },
    ];
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gaugelet").arg(CHILD_COMMAND).args(numbers.map(|number| number.to_string()));
    command.env_remove("RUST_BACKTRACE").process_group(0);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start the compiler")?;
    // If it ends before it has read everything, its status says why.
    drop(child.stdin.take().map(|mut stdin| stdin.write_all(wasm)));
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.signal() {
        None if output.status.success() => Ok(output.stdout),
        _ if complaint.contains("memory allocation") || complaint.contains("out of memory") => {
            bail!(
                "compiling it needs more than its compile_memory limit of {} bytes",
                limits.compile_memory
            )
        }
        Some(libc::SIGKILL) => bail!(
            "the compiler was killed, as it is at the compile_time limit of {:?}",
            limits.compile_time
        ),
        _ => Err(anyhow!(
            "it does not compile: {}",
            excerpt(complaint.trim().trim_start_matches("gaugelet: "))
        )),
    }
}

pub fn run_child(flags: &ChildFlags) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    nice(flags.niceness)?;
    for (resource, most) in
        [(Resource::Cpu, flags.seconds), (Resource::Data, flags.bytes), (Resource::Core, 0)]
    {
        let most = Some(most.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    let code = configured()?.precompile_component(&wasm)?;
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(&code).and_then(|()| stdout.flush())?)
}

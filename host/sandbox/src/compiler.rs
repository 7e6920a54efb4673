//! Compiling a plugin in a child process, which runs this same binary.
//!
//! A child bounds what a hostile file can cost, keeps the work out of the way of scrapes, and gives the
//! compiler's memory back. It reads Wasm on stdin and writes native code to stdout.

use std::io::{self, Read, Write};
use std::num::NonZeroUsize;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, Stdio};

use anyhow::{Context, Result, bail};
use gaugelet_util::text::excerpt;
use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, nice, set_parent_process_death_signal, setrlimit,
};

use crate::limits::Limits;

/// The hidden subcommand that calls [`run_child`] with its three arguments.
pub const CHILD_COMMAND: &str = "compile-child";
/// The child's exit status when an allocation returns an error. Most failed allocations abort it instead.
const OUT_OF_MEMORY: i32 = 3;
/// Enough to get from an abort in the standard library back to the plugin's own code.
const MAX_BACKTRACE_FRAMES: usize = 20;

/// The parent and the child must configure wasmtime alike, or the parent could not load the code.
pub(crate) fn new_engine() -> Result<wasmtime::Engine> {
    let mut config = wasmtime::Config::new();
    config.epoch_interruption(true).relaxed_simd_deterministic(true);
    // A trap names only its function. The tables for finer backtraces are a third of the code to load.
    config.wasm_backtrace_max_frames(NonZeroUsize::new(MAX_BACKTRACE_FRAMES));
    config.generate_address_map(false).native_unwind_info(false);
    // Each memory usually reserves 4 GiB of addresses to avoid bounds checks. `ulimit -v` leaves no room for that.
    if getrlimit(Resource::As).current.is_some() {
        config
            .memory_reservation(0)
            .memory_reservation_for_growth(16 << 20)
            .memory_guard_size(64 << 10);
    }
    Ok(wasmtime::Engine::new(&config)?)
}

/// Returns the native code for `wasm`.
pub(crate) fn compile(wasm: &[u8], limits: &Limits, niceness: i32) -> Result<Vec<u8>> {
    let mut child = Command::new("/proc/self/exe")
        .arg0("gaugelet")
        .arg(CHILD_COMMAND)
        .arg(limits.compile_time.as_secs().max(1).to_string())
        .arg(limits.compile_memory.to_string())
        .arg(niceness.to_string())
        .env_remove("RUST_BACKTRACE")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start the compiler")?;
    if let Some(mut stdin) = child.stdin.take() {
        // If the child ends before it has read everything, its status says why.
        drop(stdin.write_all(wasm));
    }
    let output = child.wait_with_output()?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let message = excerpt(stderr.trim().trim_start_matches("gaugelet: "));
    tracing::debug!("the compiler ended with {}: {message}", output.status);
    match (output.status.code(), output.status.signal()) {
        (Some(OUT_OF_MEMORY), _) | (_, Some(libc::SIGABRT)) => bail!(
            "compiling it needs more than its compile_memory limit of {} bytes",
            limits.compile_memory
        ),
        (_, Some(libc::SIGKILL)) => bail!(
            "the compiler was killed, as it is at the compile_time limit of {:?}",
            limits.compile_time
        ),
        _ => bail!("it does not compile: {message}"),
    }
}

pub fn run_child(cpu_seconds: u64, memory_bytes: u64, niceness: i32) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    nice(niceness)?;
    lower_limit(Resource::Cpu, cpu_seconds)?;
    lower_limit(Resource::Data, memory_bytes)?;
    lower_limit(Resource::Core, 0)?;
    let mut wasm = Vec::new();
    match io::stdin().read_to_end(&mut wasm) {
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => process::exit(OUT_OF_MEMORY),
        other => other?,
    };
    let code = match new_engine()?.precompile_component(&wasm) {
        Err(error) if error.is::<wasmtime::OutOfMemory>() => process::exit(OUT_OF_MEMORY),
        other => other?,
    };
    io::stdout().write_all(&code)?;
    Ok(io::stdout().flush()?)
}

fn lower_limit(resource: Resource, limit: u64) -> Result<()> {
    let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

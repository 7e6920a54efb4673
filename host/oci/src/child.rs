//! Pulling in a child process, which runs this same binary.
//!
//! oci-client reads a manifest or an error whole, however long a registry makes it, so only a limit on
//! a process's memory bounds that. The child reads a request as JSON on stdin. It writes its answer as
//! one line of JSON, and then the plugin's bytes.

use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::artifact::{Artifact, check_blob, digest_of, wasm_layer};
use crate::client::Settings;
use crate::pull::{Request, fetch};
use crate::reference::Reference;
use crate::trust::Trust;

/// The hidden subcommand that calls [`run`].
pub const COMMAND: &str = "pull-child";

type Answer = Result<Artifact, String>;

/// Pulls the artifact, and refuses it before its plugin is downloaded unless `trust` admits it.
/// The plugin of `known` is not downloaded again.
pub fn pull(
    reference: &Reference,
    settings: &Settings,
    trust: &Trust,
    max_bytes: u64,
    known: Option<&Artifact>,
) -> Result<Artifact> {
    let request = Request {
        reference: reference.to_string(),
        settings: settings.clone(),
        trust: trust.clone(),
        max_bytes,
        known_layer: known.map(|known| digest_of(&known.wasm)),
    };
    let mut child = Command::new("/proc/self/exe")
        .arg0("gaugelet")
        .arg(COMMAND)
        .env_remove("RUST_BACKTRACE")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start the pull")?;
    if let Some(stdin) = child.stdin.take() {
        // If the child ends before it has read everything, its status says why.
        drop(serde_json::to_writer(stdin, &request));
    }
    let output = child.wait_with_output()?;
    ensure!(
        !String::from_utf8_lossy(&output.stderr).contains("memory allocation of"),
        "oversized: the registry's answer is too long for a manifest"
    );
    ensure!(output.status.success(), "the pull ended with {}", output.status);

    let mut rest = &output.stdout[..];
    let mut line = String::new();
    rest.read_line(&mut line)?;
    let mut artifact = serde_json::from_str::<Answer>(&line)?.map_err(|cause| anyhow!(cause))?;
    artifact.wasm = known.filter(|_| rest.is_empty()).map_or(rest, |known| &known.wasm).to_vec();
    check_blob(&artifact.wasm, &wasm_layer(&artifact.manifest)?)?;
    Ok(artifact)
}

pub fn run() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let request = serde_json::from_reader(io::stdin().lock())?;
    let answer: Answer = fetch(&request).map_err(|error| format!("{error:#}"));
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "{}", serde_json::to_string(&answer)?)?;
    stdout.write_all(&answer.map(|artifact| artifact.wasm).unwrap_or_default())?;
    Ok(stdout.flush()?)
}

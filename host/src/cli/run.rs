//! `gaugelet run`

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::num::NonZeroU32;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use rustix::fs::{Access, access};
use tempfile::TempDir;

use super::fail;
use crate::config::{CollectFlags, PushFlags};
use crate::control::{Job, Request};
use crate::wrapper::{self, Event, OWN_FAILURE, Outcome, Plan, Sampling, Signals, Target};
use gaugelet_cgroupfs::layout::Layout;
use gaugelet_outputs::lines::{LineWriter, to_stderr};
use gaugelet_outputs::push::{Pusher, Sender};
use gaugelet_outputs::summary::{self, Summary};
use gaugelet_outputs::text;
use gaugelet_sources::watch::EngineClient;

const DEFAULT_PLUGIN: &str = "crunchstat";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(group(ArgGroup::new("watched").conflicts_with_all(["cpus", "memory", "cgroup_parent"])))]
pub struct Flags {
    #[command(flatten)]
    limits: Request,
    /// Make the cgroup beneath this one, and not beneath the caller's
    #[arg(long, value_name = "PATH")]
    cgroup_parent: Option<PathBuf>,
    /// Watch this cgroup, and make none
    #[arg(long, value_name = "PATH", group = "watched")]
    cgroup: Option<PathBuf>,
    /// Watch the cgroup of this process
    #[arg(long, value_name = "PID", group = "watched")]
    pid: Option<u32>,
    /// Watch the container whose id is, or will be, in this file
    #[arg(long, value_name = "FILE", group = "watched")]
    cidfile: Option<PathBuf>,
    /// Stop watching after this many samples
    #[arg(long, value_name = "N", requires = "watched")]
    count: Option<NonZeroU32>,
    /// The job's name, for the summary and for `limit` [default in the summary: the program's]
    #[arg(long)]
    name: Option<String>,
    /// Append the summary to this file as one line of JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Append the plugins' lines to this file, and not to stderr
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write no lines and no summary to stderr
    #[arg(long, short)]
    quiet: bool,
    /// The directory whose free space is reported [default: TMPDIR, else /tmp]
    #[arg(long, value_name = "DIR")]
    temp_dir: Option<PathBuf>,
    #[command(flatten)]
    collect: CollectFlags,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "watched")]
    command: Vec<OsString>,
    #[command(flatten)]
    push: PushFlags,
}

pub fn run(flags: Flags) -> ExitCode {
    try_run(flags).unwrap_or_else(|error| fail(&format!("{error:#}"), OWN_FAILURE))
}

fn try_run(mut flags: Flags) -> Result<ExitCode> {
    let own_cidfile = follow_container(&mut flags)?;
    let config = flags.collect.clone().resolve_for_one(DEFAULT_PLUGIN, Some(summary::PLUGIN))?;
    let pushing = flags.push.clone().resolve(&config.push.without_textfiles())?;
    let pusher = pushing.map(|settings| Pusher::new(settings, Sender::Job)).transpose()?;
    let summary_file =
        flags.summary.as_deref().map(|path| open_to_append("--summary", path)).transpose()?;
    let writer = Arc::new(LineWriter {
        file: flags.output.as_deref().map(|path| open_to_append("--output", path)).transpose()?,
        data_on_stderr: !flags.quiet,
        notices_on_stderr: !flags.quiet,
        ..LineWriter::default()
    });
    if let Some(directory) = &flags.temp_dir {
        ensure!(directory.is_dir(), "--temp-dir {}: not a directory", directory.display());
    }

    // From here on no signal can end us with a cgroup left behind.
    let signals = Signals::take();
    let (mut target, job, method) = choose_target(&flags, Layout::of(&config.sources.root))?;
    target.name = flags.name.clone();
    let has_our_files = config.sources.root == Path::new("/") && flags.cidfile.is_none();
    target.temp_dir = flags
        .temp_dir
        .clone()
        .or_else(|| Some(std::env::temp_dir()).filter(|usual| has_our_files && usual.is_dir()));
    let sink = writer.clone();
    let never_found = match &flags.cidfile {
        Some(_) if own_cidfile.is_some() => {
            "the command's container was never seen running on this machine".to_owned()
        }
        Some(file) => format!("{} never named a running container", file.display()),
        None => "the target had ended".to_owned(),
    };
    let sampling = Sampling {
        interval: config.sources.interval.unwrap_or(DEFAULT_INTERVAL),
        config,
        count: flags.count,
        pusher: pusher.clone(),
        lines: Arc::new(move |plugin, lines| sink.write(plugin, lines)),
        listener: Arc::new(move |event| {
            if let Event::NeverFound = event {
                tracing::warn!("nothing was measured: {never_found}");
            }
            Ok(())
        }),
    };
    let outcome =
        wrapper::run(Plan { command: flags.command.clone(), target, job, sampling }, &signals)?;
    drop(own_cidfile);
    let exit_status = outcome.status.map(shell_status);
    let code = match &outcome.complaint {
        Some(complaint) => fail(complaint, exit_status.unwrap_or(OWN_FAILURE)),
        None => {
            report(&flags, method, &outcome, &writer, summary_file.as_ref());
            exit_status.map_or(ExitCode::SUCCESS, ExitCode::from)
        }
    };
    if let Some(pusher) = pusher {
        let sets = outcome.measured.map(|(_, report)| report.sets).unwrap_or_default();
        pusher.end_job(sets, flags.name.as_deref(), outcome.wall, exit_status);
    }
    signals.wait_for_stderr();
    if let Some(signal) = outcome.status.and_then(|status| status.signal()) {
        signals.exit_by_signal(signal);
    }
    Ok(code)
}

/// Makes the job of a `docker run` its container, since the client only waits for that. Returns the
/// directory of the cid file that was added to the command, which is removed when dropped.
fn follow_container(flags: &mut Flags) -> Result<Option<TempDir>> {
    let is_watching = flags.cgroup.is_some() || flags.pid.is_some() || flags.cidfile.is_some();
    let Some(client) = EngineClient::parse(&flags.command).filter(|_| !is_watching) else {
        return Ok(None);
    };
    ensure!(
        flags.limits.is_empty() && flags.cgroup_parent.is_none(),
        "--cpus, --memory and --cgroup-parent would hold only the client of `{}`, so the command was not started; \
         give them to the container, as in `gaugelet run -- docker run --memory 1g IMAGE`",
        client.name()
    );
    if !client.takes_cidfile() {
        return Ok(None);
    }
    if let Some(given) = client.cidfile() {
        flags.cidfile = Some(given);
        return Ok(None);
    }
    // A confined client, such as a snap's, can write only to /tmp. Docker refuses a file that exists.
    let directory = [PathBuf::from("/tmp"), std::env::temp_dir()]
        .into_iter()
        .find(|directory| access(directory, Access::WRITE_OK).is_ok())
        .context(
            "there is no temporary directory for the container's id; name a file with --cidfile",
        )?;
    // Under `sudo` another user makes the file. Only in a directory of our own can we remove that.
    let directory = TempDir::with_prefix_in("gaugelet-cid-", directory)?;
    std::fs::set_permissions(&directory, PermissionsExt::from_mode(0o1733))?;
    let cidfile = directory.path().join(format!("{:032x}", fastrand::u128(..)));
    flags.command = client.with_cidfile(&cidfile);
    flags.cidfile = Some(cidfile);
    Ok(Some(directory))
}

/// With the name of the method.
fn choose_target(flags: &Flags, layout: Layout) -> Result<(Target, Option<Job>, &'static str)> {
    if let Some(path) = &flags.cgroup {
        return Ok((Target::cgroup(layout, path)?, None, "watched-cgroup"));
    } else if let Some(pid) = flags.pid {
        return Ok((Target::process(layout, pid)?, None, "watched-cgroup"));
    } else if let Some(cidfile) = &flags.cidfile {
        return Ok((Target::container(layout, cidfile.clone()), None, "watched-container"));
    }
    ensure!(
        layout.root == Path::new("/"),
        "--root can only be used with --cgroup, --pid or --cidfile"
    );
    flags.limits.warn_of_minimum();
    let job = match Job::make(
        &layout,
        flags.cgroup_parent.as_deref(),
        flags.name.as_deref(),
        &flags.limits,
    ) {
        Ok(job) => Some(job),
        Err(error) if flags.cgroup_parent.is_some() => return Err(error),
        Err(error) if !flags.limits.is_empty() => {
            let remedy = "they need root, a delegated cgroup (see --cgroup-parent) or a systemd user session";
            anyhow::bail!(
                "the limits cannot be set, so the command was not started: {error:#}; {remedy}"
            );
        }
        Err(error) => {
            tracing::debug!("measuring the process tree: {error:#}");
            None
        }
    };
    let method = match &job {
        Some(job) if job.is_in_systemd_scope() => "systemd-scope",
        Some(job) if job.cgroup.with("memory").is_some() => "cgroup",
        Some(_) => "cgroup+process-tree",
        None => "process-tree",
    };
    Ok((Target::own(layout, job.as_ref()), job, method))
}

fn report(
    flags: &Flags,
    method: &str,
    outcome: &Outcome,
    writer: &LineWriter,
    summary_file: Option<&File>,
) {
    let (cgroup, sets) =
        outcome.measured.as_ref().map_or(("", &[][..]), |(cgroup, report)| (cgroup, &report.sets));
    // A plugin that writes no lines has its say through its last metric set.
    for (plugin, set) in sets
        .iter()
        .filter(|(plugin, _)| plugin != summary::PLUGIN && !writer.writers.lock().contains(plugin))
    {
        writer.write_data(&text::listing(plugin, set));
    }
    let program = flags
        .command
        .first()
        .and_then(|program| Path::new(program).file_name())
        .map(|name| name.to_string_lossy());
    let engine_client = EngineClient::parse(&flags.command)
        .filter(|_| !method.starts_with("watched"))
        .map(|client| client.name())
        .or_else(|| outcome.engine_client.clone());
    if let Some(client) = &engine_client {
        tracing::warn!(
            "the job's figures and limits leave out the containers of `{client}`; --cidfile measures a container"
        );
    }
    if flags.quiet && outcome.leftovers_killed > 0 {
        tracing::warn!(
            "killed what the command left running: {} of its processes",
            outcome.leftovers_killed
        );
    }
    let summary = Summary {
        name: flags.name.as_deref().or(program.as_deref()).unwrap_or(cgroup),
        method,
        cgroup: Some(cgroup).filter(|path| !path.is_empty()),
        started_at: outcome.started_at,
        wall: outcome.wall,
        exit_status: outcome.status.map(shell_status),
        signal: outcome.status.and_then(|status| status.signal()),
        leftovers_killed: outcome.leftovers_killed,
        engine_client: engine_client.as_deref(),
        set: sets.iter().find(|(plugin, _)| plugin == summary::PLUGIN).map(|(_, set)| set.as_ref()),
    };
    if !flags.quiet {
        to_stderr(&summary.text());
    }
    if let Some(Err(error)) = summary_file.map(|file| summary::append(file, &summary.json_line())) {
        tracing::warn!(
            "cannot append to the summary file ({error}): {}",
            summary.json_line().trim_end()
        );
    }
}

fn shell_status(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .map_or(OWN_FAILURE, |status| status as u8)
}

fn open_to_append(flag: &str, path: &Path) -> Result<File> {
    OpenOptions::new()
        .append(true)
        .create(true)
        .open(path)
        .with_context(|| format!("{flag} {}", path.display()))
}

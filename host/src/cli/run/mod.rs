//! `gaugelet run`, which measures a command or watches an existing workload. This module turns the
//! flags into a plan for [`wrapper`], and reports the outcome.

mod flags;
mod report;
mod target;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use gaugelet_outputs::push::{Pusher, Sender};
use gaugelet_outputs::summary;

pub use self::flags::Flags;
use self::report::Reporter;
use self::target::{Setup, choose_target, follow_container};
use super::console::fail;
use crate::wrapper::{self, Event, Listener, OWN_FAILURE, Plan, Sampling, Signals};

const DEFAULT_PLUGIN: &str = "crunchstat";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(flags: Flags) -> ExitCode {
    try_run(flags).unwrap_or_else(|error| fail(&format!("{error:#}"), OWN_FAILURE))
}

fn try_run(mut flags: Flags) -> Result<ExitCode> {
    let cidfile_directory = follow_container(&mut flags)?;
    let config = flags.collect.clone().resolve_for_one(DEFAULT_PLUGIN, Some(summary::PLUGIN))?;
    let pushing = flags.push.clone().resolve(&config.push.for_job())?;
    let pusher = pushing.map(|settings| Pusher::new(settings, Sender::Job)).transpose()?;
    let reporter = Reporter::open(&flags)?;
    if let Some(directory) = &flags.temp_dir {
        ensure!(directory.is_dir(), "--temp-dir {}: not a directory", directory.display());
    }

    // Signals are blocked before the cgroup is made, so that none can end us and leave it behind.
    let signals = Signals::block();
    let Setup { target, job, method } = choose_target(&flags, &config.sources.root)?;
    let writer = reporter.writer.clone();
    let sampling = Sampling {
        interval: config.sources.interval.unwrap_or(DEFAULT_INTERVAL),
        config,
        count: flags.count,
        pusher: pusher.clone(),
        lines: Arc::new(move |plugin, lines| writer.write(plugin, lines)),
        listener: warn_if_never_found(&flags, cidfile_directory.is_some()),
    };
    let plan = Plan { command: flags.command.clone(), target, job, sampling };
    let outcome = wrapper::run(plan, &signals)?;
    drop(cidfile_directory);

    let exit_status = outcome.shell_status();
    let code = match &outcome.start_error {
        Some(message) => fail(message, exit_status.unwrap_or(OWN_FAILURE)),
        None => {
            reporter.report(method, &outcome);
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

fn warn_if_never_found(flags: &Flags, is_cidfile_ours: bool) -> Listener {
    let cause = match &flags.cidfile {
        Some(_) if is_cidfile_ours => {
            "the command's container was never seen running on this machine".to_owned()
        }
        Some(file) => format!("{} never named a running container", file.display()),
        None => "the target had ended".to_owned(),
    };
    Arc::new(move |event| {
        if let Event::NeverFound = event {
            tracing::warn!("nothing was measured: {cause}");
        }
        Ok(())
    })
}

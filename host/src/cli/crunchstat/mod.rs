//! `gaugelet crunchstat`, or a link named `crunchstat`. It runs the `crunchstat` plugin with the
//! flags, messages and exit statuses of Arvados crunchstat.

mod dump;
mod flags;
#[cfg(test)]
mod properties;
mod target;

use std::ffi::OsString;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, bail};
use gaugelet_cgroupfs::layout::Layout;
use gaugelet_outputs::lines::{LineWriter, to_stderr};
use gaugelet_sources::run::TargetHandle;
use gaugelet_util::text::printable;

use self::flags::{Flags, USAGE, Version, non_empty};
use self::target::choose_target;
use super::console::print;
use crate::config::{CollectFlags, Config};
use crate::wrapper::{self, Event, Plan, Sampling, Signals};

pub const NAME: &str = "crunchstat";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const KILLED_BY_SIGNAL: u8 = 255;
const DEFAULT_PPID_CHECK_INTERVAL: Duration = Duration::from_secs(1);

struct Crunchstat {
    flags: Flags,
    /// The start of each line that is written.
    prefix: String,
    original_ppid: u32,
}

/// `program` is the name that we were called by, such as `gaugelet crunchstat`.
pub fn main(program: &str, arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let flags = match Flags::parse(arguments) {
        Ok(flags) => flags,
        Err(error) => return refuse(&format!("{error} (try -help)"), 2),
    };
    let version_line = format!("{program} {VERSION} (gaugelet)");
    if flags.help || flags.version {
        let text = if flags.help { USAGE.to_owned() } else { format!("{version_line}\n") };
        return print(text.as_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let behaviour = flags.behaviour();
    let prefix = format!("{}: ", if behaviour == Version::Current { program } else { NAME });
    let names_cgroup = non_empty(&flags.cgroup_path).or(non_empty(&flags.cgroup_cid)).is_some();
    match behaviour {
        Version::Of2014 if !names_cgroup => {
            return refuse(&format!("{prefix}Must provide either -cgroup-path or -cgroup-cid"), 1);
        }
        Version::Standalone if non_empty(&flags.cgroup_root).is_none() => {
            return refuse(&format!("{prefix}error: must provide -cgroup-root"), 2);
        }
        Version::Standalone | Version::Current if flags.command.is_empty() => {
            return refuse("missing required argument: program (try -help)", 2);
        }
        _ => {}
    }

    let crunchstat = Arc::new(Crunchstat { flags, prefix, original_ppid: parent_id() });
    crunchstat.announce(&version_line);
    crunchstat.run().unwrap_or_else(|error| {
        crunchstat.log(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

fn refuse(message: &str, status: u8) -> ExitCode {
    to_stderr(&format!("{}\n", printable(message)));
    ExitCode::from(status)
}

impl Crunchstat {
    fn log(&self, line: &str) {
        to_stderr(&format!("{}{}\n", printable(&self.prefix), printable(line)));
    }

    fn announce(&self, version_line: &str) {
        let command = self.flags.command.join(" ".as_ref());
        if command.is_empty() {
            return;
        }
        let command = command.display();
        match self.flags.behaviour() {
            Version::Of2014 => self.log(&format!("Running [{command}]")),
            Version::Standalone => {
                self.log(&format!("{NAME} {VERSION} started"));
                self.log(&format!("Running [{command}]"));
            }
            Version::Current => {
                self.log(version_line);
                self.log(&format!("running [{command}]"));
            }
        }
    }

    fn run(self: &Arc<Self>) -> Result<ExitCode> {
        let config = self.config()?;
        let signals = Signals::block();
        let mut target = choose_target(&self.flags, Layout::of(&config.sources.root));
        target.temp_dir = non_empty(&env::var_os("TMPDIR").map(PathBuf::from)).map(Path::to_owned);
        let writer = LineWriter { data_on_stderr: true, ..LineWriter::default() };
        let this = self.clone();
        let sampling = Sampling {
            config,
            pusher: None,
            interval: self.flags.poll(),
            count: None,
            lines: Arc::new(move |plugin, lines| writer.write(plugin, lines)),
            listener: Arc::new(move |event| this.on_event(event)),
        };
        let plan = Plan { command: self.flags.command.clone(), target, job: None, sampling };
        let outcome = wrapper::run(plan, &signals)?;
        signals.wait_for_stderr();
        if let Some(message) = outcome.start_error {
            bail!(message);
        }
        Ok(match outcome.status {
            Some(status) => status.code().map_or(KILLED_BY_SIGNAL, |code| code as u8).into(),
            None if outcome.measured.is_some() => ExitCode::SUCCESS,
            None => ExitCode::FAILURE,
        })
    }

    fn config(&self) -> Result<Config> {
        let behaviour = self.flags.behaviour();
        let dialect = if behaviour == Version::Of2014 { "classic" } else { "current" };
        let mut collect = CollectFlags::default();
        collect.plugins.assignments = vec![
            format!("{NAME}.dialect={dialect}"),
            format!("{NAME}.whole_cpus={}", behaviour == Version::Standalone),
            format!("{NAME}.prefix={}", self.prefix),
        ];
        collect.resolve_for_one(NAME, None)
    }

    fn on_event(self: &Arc<Self>, event: Event<'_>) -> Result<()> {
        match event {
            Event::Starting(pid) => self.watch_parent(pid)?,
            Event::Signal(libc::SIGINT) => self.log_signal("interrupt"),
            Event::Signal(libc::SIGTERM) => self.log_signal("terminated"),
            Event::FirstSample(run_target) => self.on_first_sample(run_target)?,
            Event::Overdue(waited) if self.flags.behaviour() == Version::Standalone => {
                self.log(&format!(
                    "warning: Pid() did not return a process ID after {waited:?} (config error?) -- still waiting..."
                ));
            }
            Event::NeverFound => self.log_never_found(),
            Event::Signal(_) | Event::Overdue(_) => {}
        }
        Ok(())
    }

    fn log_signal(&self, name: &str) {
        match self.flags.behaviour() {
            Version::Of2014 => self.log(&format!("caught signal:{name}")),
            Version::Standalone => self.log(&format!("notice: caught signal: {name}")),
            Version::Current => {}
        }
    }

    fn on_first_sample(&self, run_target: &TargetHandle) -> Result<()> {
        if self.flags.debug {
            for file in &run_target.files_tried().missing {
                self.log(&format!("skip {}: no such file or directory", file.display()));
            }
        }
        if let Some(directory) = non_empty(&self.flags.dump) {
            dump::dump(run_target, directory)?;
        }
        Ok(())
    }

    fn log_never_found(&self) {
        if self.flags.behaviour() != Version::Of2014 {
            self.log("warning: Pid() never returned a process ID");
        } else if let Some(file) = non_empty(&self.flags.cgroup_cid)
            && fs::read_to_string(file).unwrap_or_default().trim().is_empty()
        {
            self.log(&format!("Could not read cid file {}", file.display()));
        } else {
            self.log("warning: the cgroup's directory never appeared");
        }
    }

    /// Starts a thread that signals `child` when our own parent ends, if the flags ask for that.
    fn watch_parent(self: &Arc<Self>, child: u32) -> Result<()> {
        let default = if self.flags.behaviour() == Version::Standalone { libc::SIGTERM } else { 0 };
        let signal = self.flags.signal_on_dead_ppid.unwrap_or(default);
        if signal != 0 {
            let this = self.clone();
            thread::Builder::new().spawn(move || this.signal_when_orphaned(child, signal))?;
        }
        Ok(())
    }

    fn signal_when_orphaned(&self, child: u32, signal: i32) {
        while parent_id() == self.original_ppid {
            thread::sleep(self.flags.ppid_check_interval.unwrap_or(DEFAULT_PPID_CHECK_INTERVAL));
        }
        self.log(&format!(
            "notice: crunchstat ppid changed from {} to {} -- killing child pid {child} with signal {signal}",
            self.original_ppid,
            parent_id()
        ));
        wrapper::send_signal(child, signal);
    }
}

//! `gaugelet crunchstat`, or a link named `crunchstat`: upstream's command line, over the `crunchstat` plugin.

mod dump;
mod flags;

use std::ffi::OsString;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use self::flags::{Flags, USAGE, Version};
use super::print;
use crate::config::CollectFlags;
use crate::wrapper::{self, Awaited, Event, Plan, Sampling, Signals, Target};
use gaugelet_cgroupfs::layout::Layout;
use gaugelet_outputs::lines::{LineWriter, to_stderr};
use gaugelet_sources::watch::RunTarget;
use gaugelet_util::text::printable;

pub const NAME: &str = "crunchstat";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const KILLED_BY_SIGNAL: u8 = 255;
const DEFAULT_WAIT: Duration = Duration::from_secs(5);
const DEFAULT_PPID_CHECK: Duration = Duration::from_secs(1);

struct Crunchstat {
    flags: Flags,
    /// Begins each line.
    prefix: String,
    first_parent: u32,
}

/// `program` is how we were called, such as `gaugelet crunchstat`.
pub fn main(program: &str, arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let refuse = |message: &str, status: u8| {
        to_stderr(&format!("{}\n", printable(message)));
        ExitCode::from(status)
    };
    let flags = match Flags::parse(arguments) {
        Ok(flags) => flags,
        Err(message) => return refuse(&format!("{message} (try -help)"), 2),
    };
    let (behaviour, version) = (flags.behaviour(), format!("{program} {VERSION} (gaugelet)"));
    if flags.help || flags.version {
        let text = if flags.help { USAGE.to_owned() } else { format!("{version}\n") };
        return print(text.as_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let prefix = format!("{}: ", if behaviour == Version::Current { program } else { NAME });
    match behaviour {
        Version::Of2014 if given(&flags.cgroup_path).or(given(&flags.cgroup_cid)).is_none() => {
            return refuse(&format!("{prefix}Must provide either -cgroup-path or -cgroup-cid"), 1);
        }
        Version::Standalone if given(&flags.cgroup_root).is_none() => {
            return refuse(&format!("{prefix}error: must provide -cgroup-root"), 2);
        }
        Version::Standalone | Version::Current if flags.command.is_empty() => {
            return refuse("missing required argument: program (try -help)", 2);
        }
        _ => {}
    }

    let crunchstat = Arc::new(Crunchstat { flags, prefix, first_parent: parent_id() });
    let command = crunchstat.flags.command.join(" ".as_ref());
    let first_lines = match behaviour {
        Version::Of2014 => vec![format!("Running [{}]", command.display())],
        Version::Standalone => {
            vec![format!("{NAME} {VERSION} started"), format!("Running [{}]", command.display())]
        }
        Version::Current => vec![version, format!("running [{}]", command.display())],
    };
    first_lines.iter().filter(|_| !command.is_empty()).for_each(|line| crunchstat.say(line));
    crunchstat.run().unwrap_or_else(|error| {
        crunchstat.say(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

/// To Go, an empty string is a flag that is not set.
fn given(flag: &Option<PathBuf>) -> Option<&Path> {
    flag.as_deref().filter(|path| !path.as_os_str().is_empty())
}

impl Crunchstat {
    fn say(&self, line: &str) {
        to_stderr(&format!("{}\n", printable(&format!("{}{line}", self.prefix))));
    }

    fn run(self: &Arc<Self>) -> Result<ExitCode> {
        let behaviour = self.flags.behaviour();
        let settings = [
            format!("dialect={}", if behaviour == Version::Of2014 { "classic" } else { "current" }),
            format!("whole_cpus={}", behaviour == Version::Standalone),
            format!("prefix={}", self.prefix),
        ];
        let mut collect = CollectFlags::default();
        collect.plugins.assignments = settings.map(|setting| format!("{NAME}.{setting}")).into();
        let config = collect.resolve_for_one(NAME, None)?;
        let signals = Signals::take();
        let mut target = self.target(Layout::of(&config.sources.root));
        target.temp_dir = given(&std::env::var_os("TMPDIR").map(PathBuf::from)).map(Path::to_owned);
        let (writer, this) =
            (LineWriter { data_on_stderr: true, ..LineWriter::default() }, self.clone());
        let sampling = Sampling {
            config,
            pusher: None,
            interval: self.flags.poll(),
            count: None,
            lines: Arc::new(move |plugin, lines| writer.write(plugin, lines)),
            listener: Arc::new(move |event| this.on(event)),
        };
        let outcome = wrapper::run(
            Plan { command: self.flags.command.clone(), target, job: None, sampling },
            &signals,
        )?;
        signals.wait_for_stderr();
        anyhow::ensure!(outcome.complaint.is_none(), outcome.complaint.unwrap_or_default());
        Ok(match outcome.status {
            Some(status) => {
                ExitCode::from(status.code().map_or(KILLED_BY_SIGNAL, |code| code as u8))
            }
            None if outcome.measured.is_some() => ExitCode::SUCCESS,
            None => ExitCode::FAILURE,
        })
    }

    fn target(&self, layout: Layout) -> Target {
        let flags = &self.flags;
        let [root, parent, path] = [&flags.cgroup_root, &flags.cgroup_parent, &flags.cgroup_path]
            .map(|flag| given(flag).map(Path::to_owned));
        let cidfile = given(&flags.cgroup_cid).map(Path::to_owned);
        let behaviour = flags.behaviour();
        if behaviour == Version::Current {
            return Target::inherited(layout);
        }
        let locate = move |_: &Layout, id: &str| {
            let leaf = if id.is_empty() { path.as_deref() } else { Some(Path::new(id)) };
            let within = |start: Option<&Path>, controller: Option<&str>| {
                joined(
                    [start, controller.map(Path::new), leaf.and(parent.as_deref()), leaf]
                        .into_iter()
                        .flatten(),
                )
            };
            RunTarget::in_directories(|controller| match (&root, controller) {
                (Some(root), Some(_)) => {
                    vec![within(Some(root), controller), within(Some(root), None)]
                }
                (root, _) => vec![within(root.as_deref(), None)],
            })
        };
        let give_up_after =
            (behaviour == Version::Of2014).then(|| flags.wait.unwrap_or(DEFAULT_WAIT));
        Target::awaited(
            layout,
            Awaited { cidfile, give_up_after, ends_when_empty: false, locate: Box::new(locate) },
        )
    }

    fn on(self: &Arc<Self>, event: Event<'_>) -> Result<()> {
        let flags = &self.flags;
        match (event, flags.behaviour()) {
            (Event::Starting(pid), behaviour) => {
                let signal = flags
                    .signal_on_dead_ppid
                    .unwrap_or(if behaviour == Version::Standalone { libc::SIGTERM } else { 0 });
                if signal != 0 {
                    let this = self.clone();
                    thread::Builder::new().spawn(move || this.signal_when_orphaned(pid, signal))?;
                }
            }
            (Event::Signal(signal @ (libc::SIGINT | libc::SIGTERM)), behaviour) => {
                let name = if signal == libc::SIGINT { "interrupt" } else { "terminated" };
                match behaviour {
                    Version::Of2014 => self.say(&format!("caught signal:{name}")),
                    Version::Standalone => self.say(&format!("notice: caught signal: {name}")),
                    Version::Current => {}
                }
            }
            (Event::FirstSample(watch), _) => {
                for file in watch.trail().missing.iter().filter(|_| flags.debug) {
                    self.say(&format!("skip {}: no such file or directory", file.display()));
                }
                given(&flags.dump).map(|directory| dump::dump(watch, directory)).transpose()?;
            }
            (Event::NeverFound, Version::Of2014) => match given(&flags.cgroup_cid) {
                Some(file)
                    if std::fs::read_to_string(file).unwrap_or_default().trim().is_empty() =>
                {
                    self.say(&format!("Could not read cid file {}", file.display()));
                }
                _ => self.say("warning: the cgroup's directory never appeared"),
            },
            (Event::Overdue(waited), Version::Standalone) => {
                self.say(&format!("warning: Pid() did not return a process ID after {waited:?} (config error?) -- still waiting..."));
            }
            (Event::NeverFound, _) => self.say("warning: Pid() never returned a process ID"),
            (Event::Signal(_) | Event::Overdue(_), _) => {}
        }
        Ok(())
    }

    fn signal_when_orphaned(&self, child: u32, signal: i32) {
        while parent_id() == self.first_parent {
            thread::sleep(self.flags.ppid_check_interval.unwrap_or(DEFAULT_PPID_CHECK));
        }
        let (old, new) = (self.first_parent, parent_id());
        self.say(&format!("notice: crunchstat ppid changed from {old} to {new} -- killing child pid {child} with signal {signal}"));
        wrapper::send_signal(child, signal);
    }
}

/// As Go joins paths: an absolute part does not start over.
fn joined<'a>(mut parts: impl Iterator<Item = &'a Path>) -> PathBuf {
    let first = parts.next().map(Path::to_owned).unwrap_or_default();
    parts.fold(first, |whole, part| whole.join(part.strip_prefix("/").unwrap_or(part)))
}

//! Finding the workload to watch, and telling when it has ended.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::control::{self, Job};
use gaugelet_cgroupfs::layout::{Cgroup, Layout};
use gaugelet_sources::container_id;
use gaugelet_sources::watch::{NestedKills, Origin, ProcessTree, RunTarget};

pub struct Target {
    layout: Layout,
    kind: Kind,
    /// The last that was seen of it.
    subject: Option<RunTarget>,
    has_had_processes: bool,
    pub name: Option<String>,
    pub temp_dir: Option<PathBuf>,
}

enum Kind {
    /// It lasts as long as the command.
    Command,
    Process,
    Cgroup,
    Awaited(Awaited, Origin),
}

/// A cgroup that may be yet to come.
pub struct Awaited {
    /// It will hold the id that `locate` is given.
    pub cidfile: Option<PathBuf>,
    pub give_up_after: Option<Duration>,
    /// Otherwise it is watched until its directory is removed.
    pub ends_when_empty: bool,
    pub locate: Box<Locate>,
}

type Locate = dyn Fn(&Layout, &str) -> Option<RunTarget> + Send;

pub enum Look {
    NotYet,
    Here(RunTarget),
    Ended,
}

impl Target {
    fn new(layout: Layout, kind: Kind, subject: Option<RunTarget>) -> Target {
        Target { layout, kind, subject, has_had_processes: false, name: None, temp_dir: None }
    }

    /// The command and all that it starts: in the job's cgroups, or with none by its process tree.
    pub fn own(layout: Layout, job: Option<&Job>) -> Target {
        let own = job.map(|job| job.cgroup.clone()).unwrap_or_default();
        let mut around = layout.of_process("self").unwrap_or_default();
        around
            .0
            .retain(|node| !own.0.iter().any(|own| own.hierarchy.names == node.hierarchy.names));
        let mut subject = RunTarget::in_own_cgroups(&own, &around);
        subject.origin = Origin::Started;
        Target::new(layout, Kind::Command, Some(subject))
    }

    /// The cgroups that the command inherits from us.
    pub fn inherited(layout: Layout) -> Target {
        let subject = RunTarget::in_cgroups(&layout.of_process("self").unwrap_or_default());
        Target::new(layout, Kind::Command, Some(subject))
    }

    pub fn process(layout: Layout, pid: u32) -> Result<Target> {
        let cgroup =
            layout.of_process(&pid.to_string()).with_context(|| format!("no process {pid}"))?;
        ensure!(!cgroup.0.is_empty(), "process {pid} is in no cgroup that is mounted here");
        let mut subject = RunTarget::in_cgroups(&cgroup);
        subject.pid = Some(pid);
        Ok(Target::new(layout, Kind::Process, Some(subject)))
    }

    pub fn cgroup(layout: Layout, path: &Path) -> Result<Target> {
        let subject =
            RunTarget::in_own_cgroups(&control::resolve_path(&layout, path)?, &Cgroup::default());
        Ok(Target::new(layout, Kind::Cgroup, Some(subject)))
    }

    pub fn container(layout: Layout, cidfile: PathBuf) -> Target {
        let locate = |layout: &Layout, id: &str| {
            let mut found =
                layout.search(|path| container_id(path).filter(|whole| whole.starts_with(id)));
            let (_, cgroup) = found.pop_first().filter(|_| found.is_empty())?;
            Some(RunTarget::in_own_cgroups(&cgroup, &Cgroup::default()))
        };
        Target::awaited(
            layout,
            Awaited {
                cidfile: Some(cidfile),
                give_up_after: None,
                ends_when_empty: true,
                locate: Box::new(locate),
            },
        )
    }

    pub fn awaited(layout: Layout, awaited: Awaited) -> Target {
        Target::new(layout, Kind::Awaited(awaited, Origin::Existing), None)
    }

    /// The process tree to keep, if the command is the workload. To be called before it is forked.
    pub(super) fn follow_own_processes(&mut self) -> Option<Arc<ProcessTree>> {
        let subject = self.subject.as_mut().filter(|subject| subject.origin == Origin::Started)?;
        Some(subject.tree.insert(Arc::new(ProcessTree::start())).clone())
    }

    pub(super) fn nested_kills(&self) -> Option<Arc<NestedKills>> {
        Some(self.subject.as_ref()?.nested_kills.clone())
    }

    pub(super) fn learn_child(&mut self, pid: u32) {
        if let (Kind::Command, Some(subject)) = (&self.kind, &mut self.subject) {
            subject.pid = Some(pid);
        }
    }

    /// Whether it can end while the command runs, and is on this very machine.
    pub(super) fn may_vanish(&self) -> bool {
        !matches!(self.kind, Kind::Command) && self.layout.root == Path::new("/")
    }

    /// Whether its cid file has stayed empty for too long.
    pub(super) fn is_given_up(&self, waited: Duration) -> bool {
        matches!(&self.kind, Kind::Awaited(awaited, _) if awaited.give_up_after.is_some_and(|most| waited >= most) && awaited.id().is_none())
    }

    pub(super) fn look(&mut self) -> Look {
        let proc = self.layout.root.join("proc");
        // A runtime makes a container's cgroups one by one, so they are sought until it has a process.
        if let (Kind::Awaited(awaited, origin), false) = (&mut self.kind, self.has_had_processes) {
            let found = awaited.id().and_then(|id| (awaited.locate)(&self.layout, &id));
            *origin = if found.is_none() && self.subject.is_none() { Origin::New } else { *origin };
            self.subject = found.or(self.subject.take());
            self.subject.iter_mut().for_each(|subject| subject.origin = *origin);
        }
        let Some(subject) = &mut self.subject else { return Look::NotYet };
        let has_ended = match self.kind {
            Kind::Command => false,
            Kind::Process => subject.pid.is_none_or(|pid| has_exited(&proc, pid)),
            Kind::Cgroup | Kind::Awaited(..) => {
                let pids = subject.pids();
                let may_be_empty =
                    matches!(&self.kind, Kind::Awaited(awaited, _) if !awaited.ends_when_empty);
                let is_emptied = self.has_had_processes && pids.is_empty() && !may_be_empty;
                subject.pid = subject
                    .pid
                    .filter(|pid| pids.contains(pid))
                    .or(pids.into_iter().find(|pid| !is_setting_up(&proc, *pid)));
                self.has_had_processes |= subject.pid.is_some();
                is_emptied || !subject.exists()
            }
        };
        (subject.name, subject.temp_dir) = (self.name.clone(), self.temp_dir.clone());
        if has_ended { Look::Ended } else { Look::Here(subject.clone()) }
    }
}

impl Awaited {
    fn id(&self) -> Option<String> {
        let Some(cidfile) = &self.cidfile else { return Some(String::new()) };
        Some(fs::read_to_string(cidfile).ok()?.trim().to_owned()).filter(|id| !id.is_empty())
    }
}

fn has_exited(proc: &Path, pid: u32) -> bool {
    let directory = proc.join(pid.to_string());
    // A zombie with threads left is only a main thread that has returned.
    let is_dead =
        |status: String| status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n");
    !directory.exists() || fs::read_to_string(directory.join("status")).is_ok_and(is_dead)
}

/// runc joins a container's cgroups while it still has the host's network and files.
fn is_setting_up(proc: &Path, pid: u32) -> bool {
    fs::read(proc.join(format!("{pid}/cmdline")))
        .is_ok_and(|words| words.ends_with(b"runc\0init\0"))
}

//! Finding the workload to watch, and telling when it has ended.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gaugelet_cgroupfs::layout::{Cgroup, Layout};
use gaugelet_sources::container_id;
use gaugelet_sources::run::{NestedKills, Origin, ProcessTree, RunTarget};

use crate::control::{self, Job};

pub struct Target {
    layout: Layout,
    kind: Kind,
    /// The workload as it was last seen. `None` until an awaited cgroup appears.
    workload: Option<RunTarget>,
    has_had_processes: bool,
    pub name: Option<String>,
    pub temp_dir: Option<PathBuf>,
}

/// What the target is, which decides when it ends.
enum Kind {
    Command,
    Process,
    Cgroup,
    Awaited(Awaited, Origin),
}

/// A cgroup that may not exist yet.
pub struct Awaited {
    /// A file that holds, or will hold, the id to pass to `locate`. With no file, the id is empty.
    pub cidfile: Option<PathBuf>,
    /// How long `cidfile` may stay empty.
    pub cidfile_timeout: Option<Duration>,
    /// If false, the cgroup is watched until its directory is removed.
    pub ends_when_empty: bool,
    pub locate: Box<Locate>,
}

type Locate = dyn Fn(&Layout, &str) -> Option<RunTarget> + Send;

/// The result of looking for the target.
pub enum Look {
    NotYet,
    Here(RunTarget),
    Ended,
}

impl Target {
    fn new(layout: Layout, kind: Kind, workload: Option<RunTarget>) -> Target {
        Target { layout, kind, workload, has_had_processes: false, name: None, temp_dir: None }
    }

    /// The command and all that it starts: the job's cgroups, or with no job its process tree.
    pub fn command(layout: Layout, job: Option<&Job>) -> Target {
        let own = job.map(|job| job.cgroup.clone()).unwrap_or_default();
        // In a hierarchy where the job has no cgroup, the command shares ours.
        let mut shared = layout.of_process("self").unwrap_or_default();
        shared
            .nodes
            .retain(|node| own.nodes.iter().all(|own| own.hierarchy.names != node.hierarchy.names));
        let mut workload = RunTarget::in_own_cgroups(&own, &shared);
        workload.origin = Origin::Started;
        Target::new(layout, Kind::Command, Some(workload))
    }

    /// The cgroups that the command inherits from us.
    pub fn inherited(layout: Layout) -> Target {
        let workload = RunTarget::in_cgroups(&layout.of_process("self").unwrap_or_default());
        Target::new(layout, Kind::Command, Some(workload))
    }

    pub fn process(layout: Layout, pid: u32) -> Result<Target> {
        let cgroup =
            layout.of_process(&pid.to_string()).with_context(|| format!("no process {pid}"))?;
        ensure!(!cgroup.nodes.is_empty(), "process {pid} is in no cgroup that is mounted here");
        let mut workload = RunTarget::in_cgroups(&cgroup);
        workload.pid = Some(pid);
        Ok(Target::new(layout, Kind::Process, Some(workload)))
    }

    pub fn cgroup(layout: Layout, path: &Path) -> Result<Target> {
        let cgroup = control::resolve_path(&layout, path)?;
        let workload = RunTarget::in_own_cgroups(&cgroup, &Cgroup::default());
        Ok(Target::new(layout, Kind::Cgroup, Some(workload)))
    }

    pub fn container(layout: Layout, cidfile: PathBuf) -> Target {
        let awaited = Awaited {
            cidfile: Some(cidfile),
            cidfile_timeout: None,
            ends_when_empty: true,
            locate: Box::new(locate_container),
        };
        Target::awaited(layout, awaited)
    }

    pub fn awaited(layout: Layout, awaited: Awaited) -> Target {
        Target::new(layout, Kind::Awaited(awaited, Origin::Existing), None)
    }

    /// Starts to track our descendants, if the command is the workload. Call this before the fork.
    pub(super) fn track_process_tree(&mut self) -> Option<Arc<ProcessTree>> {
        let workload = self.workload.as_mut()?;
        if workload.origin == Origin::Started {
            workload.tree = Some(Arc::new(ProcessTree::start()));
        }
        workload.tree.clone()
    }

    pub(super) fn nested_kills(&self) -> Option<Arc<NestedKills>> {
        Some(self.workload.as_ref()?.nested_kills.clone())
    }

    pub(super) fn set_command_pid(&mut self, pid: u32) {
        if let Kind::Command = self.kind
            && let Some(workload) = &mut self.workload
        {
            workload.pid = Some(pid);
        }
    }

    /// Whether the target can end while the command runs. A target in a captured tree cannot.
    pub(super) fn may_vanish(&self) -> bool {
        !matches!(self.kind, Kind::Command) && self.layout.root == Path::new("/")
    }

    /// Whether the cid file has stayed empty for too long.
    pub(super) fn is_given_up(&self, waited: Duration) -> bool {
        let Kind::Awaited(awaited, _) = &self.kind else { return false };
        awaited.cidfile_timeout.is_some_and(|timeout| waited >= timeout) && awaited.id().is_none()
    }

    pub(super) fn look(&mut self) -> Look {
        // A runtime makes a container's cgroups one by one, and only then starts its process. So a
        // search is sure to find them all only if it begins after a process has been seen.
        if !self.has_had_processes {
            self.locate_awaited();
            let look = self.look_at_located();
            if !self.has_had_processes {
                return look;
            }
            self.locate_awaited();
        }
        self.look_at_located()
    }

    fn look_at_located(&mut self) -> Look {
        let Some(workload) = &mut self.workload else { return Look::NotYet };
        let proc = self.layout.root.join("proc");
        let has_ended = match &self.kind {
            Kind::Command => false,
            Kind::Process => workload.pid.is_none_or(|pid| has_exited(&proc, pid)),
            Kind::Cgroup | Kind::Awaited(..) => {
                let pids = workload.pids();
                let may_be_empty =
                    matches!(&self.kind, Kind::Awaited(awaited, _) if !awaited.ends_when_empty);
                let is_emptied = self.has_had_processes && pids.is_empty();
                if workload.pid.is_none_or(|pid| !pids.contains(&pid)) {
                    workload.pid = pids.into_iter().find(|pid| !is_runc_init(&proc, *pid));
                }
                self.has_had_processes |= workload.pid.is_some();
                (is_emptied && !may_be_empty) || !workload.exists()
            }
        };
        workload.name = self.name.clone();
        workload.temp_dir = self.temp_dir.clone();
        if has_ended { Look::Ended } else { Look::Here(workload.clone()) }
    }

    fn locate_awaited(&mut self) {
        let Kind::Awaited(awaited, origin) = &mut self.kind else { return };
        match awaited.id().and_then(|id| (awaited.locate)(&self.layout, &id)) {
            Some(mut found) => {
                found.origin = *origin;
                self.workload = Some(found);
            }
            // The cgroup is not there yet, so we will see its whole life.
            None if self.workload.is_none() => *origin = Origin::New,
            None => {}
        }
    }
}

impl Awaited {
    /// `None` while the cid file is missing or empty.
    fn id(&self) -> Option<String> {
        let Some(cidfile) = &self.cidfile else { return Some(String::new()) };
        let id = fs::read_to_string(cidfile).ok()?.trim().to_owned();
        if id.is_empty() { None } else { Some(id) }
    }
}

/// Finds the container whose id starts with `prefix`, if there is exactly one.
fn locate_container(layout: &Layout, prefix: &str) -> Option<RunTarget> {
    let found = layout.search(|path| container_id(path).filter(|id| id.starts_with(prefix)));
    if found.len() > 1 {
        return None;
    }
    Some(RunTarget::in_own_cgroups(found.values().next()?, &Cgroup::default()))
}

fn has_exited(proc: &Path, pid: u32) -> bool {
    let directory = proc.join(pid.to_string());
    // A zombie that still has other threads is only a main thread that has returned.
    let is_dead =
        |status: String| status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n");
    !directory.exists() || fs::read_to_string(directory.join("status")).is_ok_and(is_dead)
}

/// `runc init` joins a container's cgroups while it still has the host's network and files, so it
/// cannot stand for the container.
fn is_runc_init(proc: &Path, pid: u32) -> bool {
    fs::read(proc.join(format!("{pid}/cmdline")))
        .is_ok_and(|words| words.ends_with(b"runc\0init\0"))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_search_that_began_before_the_first_process_was_seen_is_not_the_last() {
        let root = tempfile::tempdir().unwrap();
        let top = root.path().join("sys/fs/cgroup");
        for name in ["partial", "whole"] {
            fs::create_dir_all(top.join(name)).unwrap();
            fs::write(top.join(name).join("cgroup.procs"), "7\n").unwrap();
        }
        fs::write(top.join("cgroup.controllers"), "").unwrap();
        let searches = AtomicUsize::new(0);
        let locate = move |layout: &Layout, _: &str| {
            let path = ["/partial", "/whole"][searches.fetch_add(1, Ordering::Relaxed)];
            let found = layout.search(|one| (one == path).then_some(one));
            Some(RunTarget::in_own_cgroups(found.values().next()?, &Cgroup::default()))
        };
        let locate = Box::new(locate);
        let awaited =
            Awaited { cidfile: None, cidfile_timeout: None, ends_when_empty: true, locate };
        let mut target = Target::awaited(Layout::of(root.path()), awaited);
        for _ in 0..2 {
            assert!(matches!(target.look(), Look::Here(found) if found.path == "/whole"));
        }
    }
}

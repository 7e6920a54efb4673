//! Finding a workload's network namespace from its processes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gaugelet_cgroupfs::process::start_time;
use rustix::io::Errno;

/// For finding a workload's network namespace or its user.
pub const MAX_EXAMINED_PIDS: usize = 256;

/// A network namespace, as seen through one of its processes.
#[derive(Clone)]
pub struct Namespace {
    /// The inode of `net/dev`. That is as unique as `ns/net`, and needs no privilege to see.
    pub id: u64,
    /// The path of `net/dev`.
    pub counters: PathBuf,
}

impl Namespace {
    pub fn of(proc: &Path, process: &str) -> Option<Namespace> {
        let counters = proc.join(process).join("net/dev");
        Some(Namespace { id: fs::metadata(&counters).ok()?.ino(), counters })
    }

    /// Our own namespace stands in where `hidepid` hides pid 1.
    pub fn of_host(proc: &Path) -> Option<Namespace> {
        Namespace::of(proc, "1").or_else(|| Namespace::of(proc, "self"))
    }

    /// The path of one of its files, such as `snmp`.
    pub fn path_of(&self, file: &str) -> PathBuf {
        self.counters.with_file_name(file)
    }

    /// Opens one of its files, unless the process that it is seen through has left it.
    pub fn open(&self, file: &str) -> io::Result<File> {
        let opened = File::open(self.path_of(file))?;
        if fs::metadata(&self.counters)?.ino() != self.id {
            return Err(Errno::SRCH.into());
        }
        Ok(opened)
    }
}

/// The namespace that a workload was first seen in. The workload keeps that namespace or has none,
/// because another's counters in the same series would read as traffic.
#[derive(Clone, Copy)]
pub struct PinnedNamespace {
    pub id: u64,
    /// The runtime's pid at the time. A new pid is better evidence, or a restart, and lifts the pin.
    pub runtime_pid: Option<u32>,
}

pub struct NamespaceSearch<'a> {
    pub proc: &'a Path,
    /// The id of the host's namespace.
    pub hosts: Option<u64>,
    pub pids: &'a [u32],
    /// Set only if the pid is seen to be the workload's.
    pub runtime_pid: Option<u32>,
    pub is_container: bool,
}

impl NamespaceSearch<'_> {
    pub fn run(&self, pinned: &mut Option<PinnedNamespace>) -> Option<Namespace> {
        let is_new_pid = pinned.is_none_or(|pinned| pinned.runtime_pid != self.runtime_pid);
        let found = if is_new_pid
            && let Some(pid) = self.runtime_pid
            && let Some(found) = Namespace::of(self.proc, &pid.to_string())
        {
            found
        } else if let Some(pinned) = pinned {
            return self.members().map(|(_, own)| own).find(|own| own.id == pinned.id);
        } else {
            self.of_main_process()?
        };
        // The host's namespace is never pinned: every process begins there, and the root reports it.
        *pinned = if Some(found.id) == self.hosts {
            None
        } else {
            Some(PinnedNamespace { id: found.id, runtime_pid: self.runtime_pid })
        };
        Some(found)
    }

    fn members(&self) -> impl Iterator<Item = (u32, Namespace)> {
        let examined = self.pids.iter().take(MAX_EXAMINED_PIDS);
        examined.filter_map(|pid| Some((*pid, Namespace::of(self.proc, &pid.to_string())?)))
    }

    /// The namespace of the oldest process, which started the others. A service that has any process
    /// on the host's network counts as being on that network.
    fn of_main_process(&self) -> Option<Namespace> {
        let mut members = Vec::new();
        for (pid, namespace) in self.members() {
            if !self.is_container && Some(namespace.id) == self.hosts {
                return Some(namespace);
            }
            members.push((pid, namespace));
        }
        let first = members.first()?.1.id;
        if members.iter().any(|(_, namespace)| namespace.id != first) {
            members.sort_by_cached_key(|(pid, _)| start_time(self.proc, *pid));
        }
        Some(members.swap_remove(0).1)
    }
}

//! Network namespaces, and getting the text of their `net/dev`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::inventory::{MAX_EXAMINED_PIDS, Tracked};
use gaugelet_cgroupfs::blocking;
use gaugelet_cgroupfs::descriptors::{FdBudget, OpenFile, Permit};
use gaugelet_cgroupfs::files::Buffer;
use gaugelet_model::health::Health;

/// A network namespace, as seen through one of its processes.
pub struct Namespace {
    /// The inode of its `net/dev`. That is as unique as `ns/net`, and needs no privilege to see.
    pub id: u64,
    pub(super) counters: PathBuf,
    pub kept: Option<OpenFile>,
}

/// A workload whose namespace is to be read.
pub struct Owner<'a> {
    pub tracked: &'a mut Tracked,
    /// With one, the file stays open.
    pub budget: Option<&'a FdBudget>,
}

/// A read that another thread can make.
enum Fetch {
    OpenFile(OpenFile),
    Open(Namespace, Option<Permit>),
    NoNamespace,
}

struct Fetched {
    text: String,
    kept: Option<OpenFile>,
}

impl Namespace {
    pub fn of(proc: &Path, process: &str) -> Option<Namespace> {
        let counters = proc.join(process).join("net/dev");
        Some(Namespace { id: fs::metadata(&counters).ok()?.ino(), counters, kept: None })
    }

    /// Our own stands in where `hidepid` keeps pid 1 from view.
    pub fn of_host(proc: &Path) -> Option<Namespace> {
        Namespace::of(proc, "1").or_else(|| Namespace::of(proc, "self"))
    }

    /// The same one, through the same process.
    pub fn unopened(&self) -> Namespace {
        Namespace { id: self.id, counters: self.counters.clone(), kept: None }
    }

    fn open(&self) -> io::Result<File> {
        let file = File::open(&self.counters)?;
        if file.metadata()?.ino() != self.id {
            // The process moved to another namespace, or its pid was reused.
            return Err(Errno::SRCH.into());
        }
        Ok(file)
    }
}

impl Fetch {
    fn run(self, buffer: &mut Buffer) -> io::Result<Fetched> {
        match self {
            Fetch::OpenFile(kept) => {
                Ok(Fetched { text: buffer.read(&kept.file)?.into_owned(), kept: Some(kept) })
            }
            Fetch::Open(namespace, permit) => {
                let file = namespace.open()?;
                let text = buffer.read(&file)?.into_owned();
                Ok(Fetched { text, kept: permit.map(|permit| permit.keep(file)) })
            }
            Fetch::NoNamespace => Err(Errno::SRCH.into()),
        }
    }
}

impl Owner<'_> {
    fn plan(&mut self) -> Fetch {
        let Some(namespace) = &mut self.tracked.members.namespace else {
            return Fetch::NoNamespace;
        };
        match namespace.kept.take() {
            Some(kept) if self.budget.is_some() => Fetch::OpenFile(kept),
            _ => Fetch::Open(namespace.unopened(), self.budget.and_then(FdBudget::reserve)),
        }
    }

    fn path(&self) -> PathBuf {
        let namespace = self.tracked.members.namespace.as_ref();
        namespace.map(|namespace| namespace.counters.clone()).unwrap_or_default()
    }

    /// Any live member will do in place of the one that left.
    fn fetch_through_another(&self, proc: &Path, health: &Health) -> Option<io::Result<Fetched>> {
        let id = self.tracked.members.namespace.as_ref()?.id;
        let pids = self.tracked.current_pids();
        let examined = pids.iter().take(MAX_EXAMINED_PIDS);
        let mut others = examined.filter_map(|pid| Namespace::of(proc, &pid.to_string()));
        let other = others.find(|other| other.id == id)?;
        let path = other.counters.clone();
        let fetch = Fetch::Open(other, self.budget.and_then(FdBudget::reserve));
        fetch_each(vec![fetch], |_| path.clone(), health).pop()
    }
}

/// The text of each one's `net/dev`.
pub fn read_each(
    owners: &mut [Owner<'_>],
    proc: &Path,
    health: &Health,
) -> Vec<io::Result<String>> {
    let fetches = owners.iter_mut().map(Owner::plan).collect();
    let results = fetch_each(fetches, |index| owners[index].path(), health);
    let texts = owners.iter_mut().zip(results).map(|(owner, result)| {
        let fetched = match result {
            Err(error) if !blocking::is_blocked(&error) => {
                owner.fetch_through_another(proc, health).unwrap_or(Err(error))
            }
            result => result,
        }?;
        if let Some(namespace) = &mut owner.tracked.members.namespace {
            namespace.kept = fetched.kept;
        }
        Ok(fetched.text)
    });
    texts.collect()
}

fn fetch_each(
    fetches: Vec<Fetch>,
    path_of: impl Fn(usize) -> PathBuf,
    health: &Health,
) -> Vec<io::Result<Fetched>> {
    let results = blocking::read_each(fetches, path_of, Fetch::run, health);
    results.into_iter().map(|result| result.unwrap_or_else(|_| Err(blocking::error()))).collect()
}

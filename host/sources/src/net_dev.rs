//! Network namespaces, and getting the text of their `net/dev`.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::inventory::{MAX_EXAMINED_PIDS, Namespace, Tracked};
use gaugelet_cgroupfs::blocking;
use gaugelet_cgroupfs::descriptors::{FdBudget, OpenFile, Permit};
use gaugelet_cgroupfs::files::Buffer;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::WorkloadId;

/// Each workload's open `net/dev`, with the id of its namespace.
pub type OpenFiles = HashMap<WorkloadId, (u64, OpenFile)>;

/// A workload whose namespace is to be read.
pub struct Owner<'a> {
    pub tracked: &'a Tracked,
    pub kept: Option<(u64, OpenFile)>,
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

fn open(namespace: &Namespace) -> io::Result<File> {
    let file = File::open(&namespace.counters)?;
    if file.metadata()?.ino() != namespace.id {
        // The process moved to another namespace, or its pid was reused.
        return Err(Errno::SRCH.into());
    }
    Ok(file)
}

impl Fetch {
    fn run(self, buffer: &mut Buffer) -> io::Result<Fetched> {
        match self {
            Fetch::OpenFile(kept) => {
                Ok(Fetched { text: buffer.read(&kept.file)?.into_owned(), kept: Some(kept) })
            }
            Fetch::Open(namespace, permit) => {
                let file = open(&namespace)?;
                let text = buffer.read(&file)?.into_owned();
                Ok(Fetched { text, kept: permit.map(|permit| permit.keep(file)) })
            }
            Fetch::NoNamespace => Err(Errno::SRCH.into()),
        }
    }
}

impl Owner<'_> {
    fn plan(&mut self) -> Fetch {
        let Some(namespace) = self.tracked.namespace() else {
            return Fetch::NoNamespace;
        };
        match self.kept.take() {
            Some((id, kept)) if id == namespace.id && self.budget.is_some() => {
                Fetch::OpenFile(kept)
            }
            _ => Fetch::Open(namespace.clone(), self.budget.and_then(FdBudget::reserve)),
        }
    }

    fn path(&self) -> PathBuf {
        let namespace = self.tracked.namespace();
        namespace.map(|namespace| namespace.counters.clone()).unwrap_or_default()
    }

    /// Any live member will do in place of the one that left.
    fn fetch_through_another(&self, proc: &Path, health: &Health) -> Option<io::Result<Fetched>> {
        let id = self.tracked.namespace()?.id;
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
        if let Some(namespace) = owner.tracked.namespace() {
            owner.kept = fetched.kept.map(|kept| (namespace.id, kept));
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

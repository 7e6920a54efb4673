//! Reading `fdinfo` for the descriptors whose targets match a pattern.
//!
//! Finding them takes a system call for every descriptor on the machine. So what was found is
//! remembered, and a process is searched again the less often the longer it has lived.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::file_rows::Contents;
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_manifest::glob;
use gaugelet_model::snapshot::Cell;
use parking_lot::Mutex;

use super::{Rows, read_file};
use crate::file_reads::Budget;
use crate::processes::Process;

const MAX_SEARCH_INTERVAL: Duration = Duration::from_secs(60);
/// A process with more is not searched, so that it cannot use up the others' time.
const MAX_DESCRIPTORS: usize = 100_000;

/// By the pattern for targets. With no pattern every descriptor is read, and none is remembered.
#[derive(Default)]
pub struct Fdinfo(HashMap<Option<String>, Arc<Search>>);

pub struct Search {
    target: Option<String>,
    /// By pid.
    known: Mutex<HashMap<u32, Known>>,
}

#[derive(Clone)]
struct Known {
    first_seen: Instant,
    next_search: Instant,
    descriptors: Vec<u32>,
}

impl Fdinfo {
    /// Forgets the processes that have gone.
    pub fn search_for(&mut self, target: Option<&str>, live: &[Process]) -> Arc<Search> {
        let target = target.map(str::to_owned);
        let new = || Arc::new(Search { target: target.clone(), known: Mutex::default() });
        let search = self.0.entry(target.clone()).or_insert_with(new);
        let live: HashSet<_> = live.iter().map(|process| process.pid).collect();
        search.known.lock().retain(|pid, _| live.contains(pid));
        search.clone()
    }

    pub fn forget(&mut self, target: Option<&str>) {
        self.0.remove(&target.map(str::to_owned));
    }
}

impl Search {
    /// `fdinfo` is the process's directory of that name.
    pub fn read(&self, fdinfo: &Path, pid: u32, budget: &Budget) -> io::Result<Rows> {
        let links = fdinfo.with_file_name("fd");
        let now = Instant::now();
        let known = self.known.lock().get(&pid).cloned();
        let mut known =
            known.unwrap_or(Known { first_seen: now, next_search: now, descriptors: Vec::new() });
        if now >= known.next_search {
            known.descriptors = list(&links)?;
            known.next_search = now + (now - known.first_seen).min(MAX_SEARCH_INTERVAL);
        }
        let mut rows = Vec::new();
        for number in std::mem::take(&mut known.descriptors) {
            budget.check()?;
            match self.read_one(&links, fdinfo, number, budget) {
                Ok(Some(contents)) => {
                    known.descriptors.push(number);
                    rows.push((format!("{pid}/{number}"), contents));
                }
                Err(error) if !is_absence(&error) => return Err(error),
                _ => {}
            }
        }
        if self.target.is_some() {
            self.known.lock().insert(pid, known);
        }
        Ok(rows)
    }

    /// `None` if the descriptor's target does not match.
    fn read_one(
        &self,
        links: &Path,
        fdinfo: &Path,
        number: u32,
        budget: &Budget,
    ) -> io::Result<Option<Contents>> {
        let link = links.join(number.to_string());
        let target = fs::read_link(&link)?;
        let text = target.to_string_lossy();
        if self.target.as_ref().is_some_and(|pattern| !glob::matches(pattern, &text)) {
            return Ok(None);
        }
        let contents = read_file(&fdinfo.join(number.to_string()), budget)?;
        // The process may have put another file under that number meanwhile.
        let is_same = fs::read_link(&link)? == target;
        Ok(is_same.then(|| Contents { link: Cell::text(text), ..contents }))
    }
}

fn list(links: &Path) -> io::Result<Vec<u32>> {
    let names = fs::read_dir(links)?.flatten().take(MAX_DESCRIPTORS + 1);
    let mut numbers: Vec<u32> =
        names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    if numbers.len() > MAX_DESCRIPTORS {
        return Err(io::Error::other(format!("it has over {MAX_DESCRIPTORS} descriptors")));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

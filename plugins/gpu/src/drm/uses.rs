//! What each workload holds on each card, and how busy it keeps it.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::time::Duration;

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Setup, Snapshot, Value, Workload};

use super::card_labels;
use super::clients::{Client, Engine};
use super::kfd::Kfd;
use crate::totals::Totals;
use crate::workloads::{UseFamilies, Workloads};

const FDINFO: &str = "pid:fdinfo:/dev/dri/*";

/// A workload's number, and a card's index.
type Place = (u64, usize);
/// By a card's index and the client's id, and then by the engine's name.
type Engines = BTreeMap<(usize, String), BTreeMap<String, Engine>>;

pub struct Uses {
    fdinfo: Reading<str>,
    kfd: Kfd,
    /// Each with its family of busy time.
    attributed: (UseFamilies, Family),
    unattributed: (UseFamilies, Family),
    no_labels: Labels,
    /// As of `read_at`.
    engines: Engines,
    read_at: Duration,
    busy_seconds: BTreeMap<Place, f64>,
}

/// One workload's use of one card.
#[derive(Default)]
struct Use<'a> {
    bytes: f64,
    has_unknown_memory: bool,
    pids: BTreeSet<&'a str>,
    /// The kernel keeps no time for ROCm's work, so that of a workload with such a process is unknown.
    rocm_pids: BTreeSet<&'a str>,
    /// By kind of engine, since the last collection.
    seconds: BTreeMap<&'a str, f64>,
}

impl Uses {
    pub fn new(setup: &mut Setup, workloads: &Workloads, totals: &Totals) -> Result<Uses> {
        // Finding the clients means a look at every descriptor, so it waits until a card is known.
        setup.defer(FDINFO);
        let [of_workloads, of_the_rest] = totals.busy_families();
        Ok(Uses {
            fdinfo: setup.reading(FDINFO, "#text")?,
            kfd: Kfd::new(setup)?,
            attributed: (workloads.attributed, of_workloads),
            unattributed: (workloads.unattributed, of_the_rest),
            no_labels: Labels::none(),
            engines: Engines::new(),
            read_at: Duration::ZERO,
            busy_seconds: BTreeMap::new(),
        })
    }

    pub fn report(&mut self, snapshot: &Snapshot, addresses: &[&str], output: &mut Output) {
        snapshot.start_reading(&self.fdinfo);
        let now = snapshot.read_time(&self.fdinfo);
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.read_at, now)).as_secs_f64();
        let labels_of = |(id, card): Place, no_labels: &Labels| {
            let labels = if id == 0 { no_labels } else { snapshot.workload(id)?.labels() };
            Some(card_labels(labels, card, addresses.get(card)?))
        };
        for (place, used) in self.uses(snapshot, addresses, elapsed) {
            let Some(labels) = labels_of(place, &self.no_labels) else { continue };
            let (families, _) = self.families_of(place);
            output.set(families.memory, &labels, (!used.has_unknown_memory).then_some(used.bytes));
            output.set(families.processes, &labels, used.pids.len() as f64);
            // Engines of different kinds work at the same time, so the busiest stands for the card.
            let busiest = used.seconds.into_values().reduce(f64::max);
            if let Some(seconds) = busiest.filter(|_| used.rocm_pids.is_empty() && elapsed > 0.0) {
                output.set(families.utilization, &labels, (seconds / elapsed).min(1.0));
                *self.busy_seconds.entry(place).or_default() += seconds.min(elapsed);
            }
        }
        self.busy_seconds.retain(|(id, _), _| snapshot.workload(*id).is_some());
        for (place, seconds) in &self.busy_seconds {
            let is_live = snapshot.workload(place.0).is_some_and(|one| one.ended_at().is_none());
            if let Some(labels) = labels_of(*place, &self.no_labels).filter(|_| is_live) {
                output.set(self.families_of(*place).1, &labels, *seconds);
            }
        }
    }

    fn families_of(&self, (workload, _): Place) -> (UseFamilies, Family) {
        if workload == 0 { self.unattributed } else { self.attributed }
    }

    fn uses<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        addresses: &[&str],
        elapsed: f64,
    ) -> BTreeMap<Place, Use<'a>> {
        let nodes = self.kfd.nodes(snapshot, addresses);
        let earlier = std::mem::take(&mut self.engines);
        let mut uses = BTreeMap::<Place, Use<'_>>::new();
        for workload in snapshot.workloads().chain([snapshot.machine()]) {
            let payer = payer_of(workload).id();
            for (pid, card, bytes) in self.kfd.memory(workload, &nodes) {
                let used = uses.entry((payer, card)).or_default();
                used.bytes += bytes;
                used.pids.insert(pid);
                used.rocm_pids.insert(pid);
            }
            for (pid, client) in self.clients_of(workload) {
                let Some(card) = addresses.iter().position(|one| *one == client.pci_address) else {
                    continue;
                };
                let used = uses.entry((payer, card)).or_default();
                used.pids.insert(pid);
                // Forked and duplicated descriptors repeat a client.
                let key = (card, client.id.to_owned());
                let before = earlier.get(&key);
                self.engines.entry(key).or_insert_with(|| used.add(pid, &client, before, elapsed));
            }
        }
        uses
    }

    /// There are none unless all the workload's processes could be read, since a part would pass for the whole.
    fn clients_of<'a>(&self, workload: Workload<'a>) -> Vec<(&'a str, Client<'a>)> {
        if workload.rows(&self.fdinfo).any(|row| row.value(&self.fdinfo) == Value::Failed) {
            return Vec::new();
        }
        let rows = workload.rows(&self.fdinfo);
        rows.filter_map(|row| {
            Some((row.key().split_once('/')?.0, Client::parse(row.get(&self.fdinfo)?)?))
        })
        .collect()
    }
}

impl<'a> Use<'a> {
    /// Returns the client's engines, to be `earlier` next time.
    fn add(
        &mut self,
        pid: &str,
        client: &Client<'a>,
        earlier: Option<&BTreeMap<String, Engine>>,
        elapsed: f64,
    ) -> BTreeMap<String, Engine> {
        // The compute driver has counted the same memory.
        if !self.rocm_pids.contains(pid) {
            self.has_unknown_memory |= client.memory_bytes().is_none();
            self.bytes += client.memory_bytes().unwrap_or_default();
        }
        let mut engines = BTreeMap::new();
        for (name, mut engine) in client.engines() {
            if let Some(before) = earlier.and_then(|earlier| earlier.get(name)) {
                *self.seconds.entry(name).or_default() += engine.seconds_since(*before, elapsed);
                // A driver's count may step back for a while.
                engine.busy = engine.busy.max(before.busy);
            }
            engines.insert(name.to_owned(), engine);
        }
        engines
    }
}

/// A Slurm job is charged for all beneath it.
fn payer_of(workload: Workload<'_>) -> Workload<'_> {
    let mut around = successors(Some(workload), |inner| inner.parent());
    around.find(|one| one.attribute("kind") == Some("job")).unwrap_or(workload)
}

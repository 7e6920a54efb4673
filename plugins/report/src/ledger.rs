//! Following each workload from when it is first seen until it is reported.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gaugelet_figures::Figures;
use gaugelet_sdk::{Output, PerWorkload, Snapshot, Workload};

use crate::identity::{Kinds, id, kind};
use crate::line::{self, Ending};
use crate::record::{LEVELS, Meters, Record};
use crate::saved::{Entry, Saved};

pub struct Ledger {
    kinds: Kinds,
    meters: Meters,
    /// By workload number. They are boxed, since a map's nodes are half empty.
    records: BTreeMap<u64, Box<Record>>,
    /// Tells when a workload's attributes are new or have changed.
    described: PerWorkload<()>,
    saved: Saved,
    /// What an earlier instance saved, by id. The first collection takes it.
    inherited: Option<BTreeMap<String, Entry>>,
}

impl Ledger {
    pub fn new(kinds: Kinds, meters: Meters) -> Ledger {
        let (saved, inherited) = Saved::load();
        Ledger {
            kinds,
            meters,
            records: BTreeMap::new(),
            described: PerWorkload::default(),
            saved,
            inherited: Some(inherited),
        }
    }

    /// Goes on with the saved workloads that are still there, and reports the others. Returns whether this
    /// is the first collection.
    pub fn resume(&mut self, snapshot: &Snapshot, output: &mut Output) -> bool {
        let Some(mut entries) = self.inherited.take() else { return false };
        let all = snapshot.workloads().chain(snapshot.ended());
        let numbers: BTreeMap<_, _> = all.map(|workload| (id(workload), workload.id())).collect();
        let gone = entries.extract_if(.., |id, _| !numbers.contains_key(id.as_str()));
        let mut gone: BTreeMap<_, _> = gone.collect();

        let mut innermost_first: Vec<_> = gone.keys().cloned().collect();
        innermost_first.sort_by_cached_key(|id| Reverse(gone[id].identity.cgroup.len()));
        for id in innermost_first {
            let Some(Entry { identity, record, has_report, seen }) = gone.remove(&id) else {
                continue;
            };
            if has_report {
                let time = snapshot.unix_time().as_secs_f64();
                let ending = Ending { time, last_seen: Some(seen), ..Ending::default() };
                output.line(&line::report(&identity, &record, &ending));
            }
            if let Some(parent_id) = &identity.parent_id
                && let Some(outer) = gone.get_mut(parent_id).or(entries.get_mut(parent_id))
            {
                outer.record.absorb(&record, &identity.kind);
            }
        }
        let numbered = |(id, entry): (String, Entry)| (numbers[id.as_str()], entry.record.into());
        self.records = entries.into_iter().map(numbered).collect();
        true
    }

    pub fn note_oom_events(&mut self, snapshot: &Snapshot) {
        let victims: BTreeSet<_> =
            snapshot.oom_events().filter_map(|event| event.attribute("oom.victim")).collect();
        if victims.is_empty() {
            return;
        }
        for workload in snapshot.workloads().chain(snapshot.ended()) {
            if victims.contains(&*id(workload)) {
                self.records.entry(workload.id()).or_default().has_oom_kill = true;
            }
        }
    }

    pub fn report_ended(&mut self, snapshot: &Snapshot, output: &mut Output) {
        let mut innermost_first: Vec<_> = snapshot.ended().collect();
        innermost_first.sort_by_cached_key(|workload| Reverse(workload.path().len()));
        let mut amended = BTreeMap::new();
        for workload in innermost_first {
            // One that is left out goes on running, out of sight.
            if workload.attribute("left_out") != Some("true") {
                let record = self.last_record(workload);
                if self.kinds.has_report(workload) {
                    let identity = self.kinds.identify(workload);
                    output.line(&line::report(&identity, &record, &Ending::of(workload)));
                }
                if let Some(outer) = self.kinds.around(workload).next() {
                    self.records.entry(outer.id()).or_default().absorb(&record, kind(workload));
                    amended.insert(outer.id(), outer);
                }
            }
            self.records.remove(&workload.id());
            self.saved.remove(workload.id());
        }
        for (number, outer) in amended {
            if let Some(record) = self.records.get(&number) {
                self.saved.amend(number, || entry(&self.kinds, outer, record, snapshot));
            }
        }
    }

    /// A workload's record with its last readings, and with the workloads in it whose ending is yet to come.
    fn last_record(&self, workload: Workload<'_>) -> Record {
        let mut record = *self.records.get(&workload.id()).cloned().unwrap_or_default();
        self.meters.update(workload, &mut record);
        for child in workload.children() {
            record.absorb(&self.last_record(child), kind(child));
        }
        record
    }

    pub fn update_live(&mut self, snapshot: &Snapshot) {
        let mut subtrees = BTreeMap::<u64, Figures>::new();
        for workload in snapshot.workloads() {
            if self.kinds.is_followed(workload) {
                self.meters.requests.start_reading_for(workload, snapshot);
                let record = self.records.entry(workload.id()).or_default();
                self.saved.has_news |= self.meters.update(workload, record);
                self.described.derived(workload, || self.saved.has_news = true);
            }
            let levels = self.meters.levels(workload);
            if levels.iter().any(Option::is_some) {
                for outer in self.kinds.around(workload) {
                    let sums = subtrees.entry(outer.id()).or_default();
                    LEVELS
                        .into_iter()
                        .zip(levels)
                        .for_each(|(figure, level)| sums.add(figure, level));
                }
            }
        }
        for (number, levels) in subtrees {
            if let Some(record) = self.records.get_mut(&number) {
                record.raise_levels(&levels);
            }
        }
    }

    pub fn save(&mut self, snapshot: &Snapshot, is_tick: bool) {
        let now = snapshot.monotonic_time();
        if snapshot.is_last() || (is_tick && self.saved.is_due(now)) {
            let Ledger { records, kinds, saved, .. } = self;
            let entries = || {
                records.iter().filter_map(|(number, record)| {
                    Some((*number, entry(kinds, snapshot.workload(*number)?, record, snapshot)))
                })
            };
            saved.renew(now, entries);
        }
        self.saved.write_if_changed();
    }
}

fn entry(kinds: &Kinds, workload: Workload<'_>, record: &Record, snapshot: &Snapshot) -> Entry {
    Entry {
        identity: kinds.identify(workload),
        record: record.clone(),
        has_report: kinds.has_report(workload),
        seen: snapshot.unix_time().as_millis() as f64 / 1e3,
    }
}

//! Runs one source: times its reads, holds them to its deadline, and reports on both.
//!
//! A source that overruns loses only its own tables. Plugins get their last rows marked stale, and
//! later no rows. No collection waits for that source again until its read has returned.

#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::blocking::Guard;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{MACHINE, Table, TableName, Tables, WorkloadId};

use self::worker::Outcome;
pub use self::worker::Worker;
use crate::inventory::Tracked;
use crate::monitor::Monitor;
use crate::source::{Collection, Source, SourceSpec};

/// An overdue source's last rows are given until they are this old.
const MAX_STALE_AGE: Duration = Duration::from_secs(120);

pub struct Runner {
    pub spec: &'static SourceSpec,
    /// `None` while its read is overdue.
    source: Option<Box<dyn Source>>,
    overdue: Option<Overdue>,
    /// The last read of each table, for ended workloads and for when the source is overdue.
    pub latest: Tables,
    max_stale_age: Duration,
    health: Health,
    monitor: Monitor,
}

struct Overdue {
    result: Receiver<Finished>,
    deadline: Duration,
    /// The workloads that were live when the read began. The source has missed their ends.
    workloads: Vec<WorkloadId>,
}

struct Finished {
    source: Box<dyn Source>,
    tables: Tables,
    duration: Duration,
}

impl Runner {
    pub fn new(spec: &'static SourceSpec, source: Box<dyn Source>, monitor: &Monitor) -> Runner {
        Runner {
            spec,
            source: Some(source),
            overdue: None,
            latest: Tables::new(),
            max_stale_age: MAX_STALE_AGE,
            health: monitor.health(spec.name),
            monitor: monitor.clone(),
        }
    }

    /// `None` while the source's read is overdue.
    pub fn source(&mut self) -> Option<&mut Box<dyn Source>> {
        self.source.as_mut()
    }

    /// Returns this source's tables for one collection. `spent` is earlier work to report with them.
    pub fn read(
        &mut self,
        collection: &Collection,
        worker: &mut Worker,
        spent: Duration,
    ) -> Tables {
        self.take_late_result(collection);
        let Some(mut source) = self.source.take() else { return self.stale_tables(collection) };

        let started = Instant::now();
        source.begin(collection);
        if wanted_tables(self.spec, collection).next().is_none() {
            if !spent.is_zero() {
                self.health.record_read(spent, 0);
            }
            self.source = Some(source);
            return Tables::new();
        }

        let spent = spent + started.elapsed();
        let deadline = source.deadline();
        let job = Job {
            source,
            spec: self.spec,
            collection: collection.clone(),
            health: self.health.clone(),
            monitor: self.monitor.clone(),
        };
        let Some(deadline) = deadline else { return self.finish(job.run(), spent) };
        match worker.run(move || job.run(), deadline) {
            Outcome::Done(finished) => self.finish(finished, spent),
            Outcome::Overdue(result) => {
                let workloads = collection.inventory.workloads().iter().map(Tracked::id).collect();
                self.overdue = Some(Overdue { result, deadline, workloads });
                self.health.set_overdue(true);
                self.stale_tables(collection)
            }
        }
    }

    fn finish(&mut self, finished: Finished, spent: Duration) -> Tables {
        let Finished { source, tables, duration } = finished;
        if source.is_timed() {
            let rows = tables.values().map(|table| table.row_count()).sum();
            self.health.record_read(spent + duration, rows);
        }
        self.source = Some(source);
        self.latest.extend(tables.iter().map(|(name, table)| (name.clone(), table.clone())));
        tables
    }

    /// Takes the source back if its overdue read has returned.
    fn take_late_result(&mut self, collection: &Collection) {
        let Some(mut overdue) = self.overdue.take() else { return };
        let Ok(mut finished) = overdue.result.try_recv() else {
            self.overdue = Some(overdue);
            return;
        };
        overdue.workloads.retain(|id| collection.inventory.workload(*id).is_none());
        finished.source.forget(&overdue.workloads);
        self.health.set_overdue(false);
        self.finish(finished, Duration::ZERO);
    }

    fn stale_tables(&self, collection: &Collection) -> Tables {
        let mut tables = Tables::new();
        let Some(Overdue { deadline, .. }) = &self.overdue else { return tables };
        let mut live = vec![MACHINE];
        live.extend(collection.inventory.workloads().iter().map(Tracked::id));
        for name in wanted_tables(self.spec, collection) {
            let table = match self.latest.get(name) {
                Some(last) if last.age() < self.max_stale_age => last.last_rows_of(&live),
                _ => Table::new(&collection.demand.tables[name]),
            };
            tables.insert(name.clone(), Arc::new(table));
        }
        if !tables.is_empty() {
            self.health.error(format_args!(
                "reading has taken over {deadline:?}, so its tables are stale or absent until it returns"
            ));
        }
        tables
    }
}

fn wanted_tables<'a>(
    spec: &SourceSpec,
    collection: &'a Collection,
) -> impl Iterator<Item = &'a TableName> {
    collection.demand.tables.keys().filter(|name| spec.has_table(name))
}

/// The reading of one source's tables. It owns all that it uses, since it may outlive the collection.
struct Job {
    source: Box<dyn Source>,
    spec: &'static SourceSpec,
    collection: Collection,
    health: Health,
    monitor: Monitor,
}

impl Job {
    fn run(self) -> Finished {
        let Job { mut source, spec, collection, health, monitor } = self;
        let started = Instant::now();
        let mut wanted: Vec<_> = wanted_tables(spec, &collection).collect();
        wanted.sort_by_key(|name| collection.demand.fallbacks.contains_key(name));
        let mut tables = Tables::with_capacity(wanted.len());
        for name in wanted {
            let _note = monitor.note_reading(name);
            let _guard = Guard::new(&health);
            let table = source.read(name, &collection.demand.tables[name], &collection);
            tables.insert(name.clone(), Arc::new(table));
        }
        Finished { source, tables, duration: started.elapsed() }
    }
}

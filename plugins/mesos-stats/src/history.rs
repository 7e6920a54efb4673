//! The histories of live and lately finished containers, within one memory budget.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use crate::identity::Identity;
use crate::series::Series;

const MAX_POINTS: usize = 1000;
const MIN_POINTS: usize = 3;
const MAX_FINISHED: usize = 25;

pub struct History {
    /// By workload.
    live: BTreeMap<u64, Record>,
    /// The records that were live when they were saved, until the first collection.
    restored: Vec<Record>,
    finished: VecDeque<Record>,
    /// The budget, as a number of points.
    budget: usize,
    width: usize,
    /// The points that each series may have.
    capacity: usize,
    /// Since the last save.
    pub has_changed: bool,
}

pub struct Record {
    pub identity: Rc<Identity>,
    pub uid: Option<String>,
    pub series: Series,
}

/// One reading of a container.
pub struct Reading<'a> {
    pub workload: u64,
    pub uid: Option<&'a str>,
    pub identity: Rc<Identity>,
    pub point: &'a [f64],
}

impl History {
    pub fn new(budget_bytes: usize, width: usize) -> History {
        History {
            live: BTreeMap::new(),
            restored: Vec::new(),
            finished: VecDeque::new(),
            budget: budget_bytes / (width * size_of::<f64>()),
            width,
            capacity: MAX_POINTS,
            has_changed: false,
        }
    }

    /// The numbers in a point.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Takes saved records, each with whether its container had finished.
    pub fn restore(&mut self, records: Vec<(Record, bool)>) {
        // The budget may have been lowered since.
        for (record, has_finished) in records.into_iter().rev().take(self.most_series()).rev() {
            if has_finished { self.finished.push_back(record) } else { self.restored.push(record) }
        }
    }

    /// Gives each restored record to the workload with its uid. The others have finished meanwhile.
    /// A container that was restarted, or started again after a reboot, has a new uid, so its
    /// counters never continue an old series.
    pub fn resume<'a>(&mut self, workloads: impl Iterator<Item = (&'a str, u64)>) {
        if self.restored.is_empty() {
            return;
        }
        let ids: HashMap<_, _> = workloads.collect();
        for record in std::mem::take(&mut self.restored) {
            match record.uid.as_deref().and_then(|uid| ids.get(uid)) {
                Some(id) => _ = self.live.insert(*id, record),
                None => self.add_finished(record),
            }
        }
    }

    /// Adds a point for each workload. Every series gets an equal share of the budget, less the one
    /// point that it holds while thinning.
    pub fn record(&mut self, readings: &[Reading], now: f64) {
        readings.iter().for_each(|reading| self.begin(reading));
        self.keep_finished(self.most_series() - self.live.len());
        let share = self.budget / (self.live.len() + self.finished.len()).max(1);
        self.capacity = share.saturating_sub(1).clamp(MIN_POINTS, MAX_POINTS);

        for record in self.live.values_mut().chain(&mut self.finished) {
            record.series.expire(now);
            record.series.thin_to(self.capacity);
        }
        readings.iter().for_each(|reading| self.add(reading));
    }

    /// Adds an ended container's last point. It begins the record of one that no tick has seen.
    pub fn record_final(&mut self, reading: &Reading) {
        self.begin(reading);
        // A tick may have read the cgroup after it emptied, and the final point must stay the last.
        let last = self.live.get(&reading.workload).and_then(|it| it.series.points().next_back());
        let mut point = reading.point.to_vec();
        point[0] = point[0].max(last.map_or(0.0, |last| last[0]));
        self.add(&Reading { point: &point, identity: Rc::clone(&reading.identity), ..*reading });
    }

    pub fn identity_of(&self, workload: u64) -> Option<Rc<Identity>> {
        self.live.get(&workload).map(|record| Rc::clone(&record.identity))
    }

    pub fn finish(&mut self, workload: u64) {
        if let Some(record) = self.live.remove(&workload) {
            self.add_finished(record);
        }
    }

    fn most_series(&self) -> usize {
        self.budget / (MIN_POINTS + 1)
    }

    fn begin(&mut self, reading: &Reading) {
        if self.live.len() < self.most_series() {
            self.live.entry(reading.workload).or_insert_with(|| Record {
                identity: Rc::clone(&reading.identity),
                uid: reading.uid.map(str::to_owned),
                series: Series::new(self.width),
            });
        }
    }

    fn add(&mut self, reading: &Reading) {
        if let Some(record) = self.live.get_mut(&reading.workload) {
            record.identity = Rc::clone(&reading.identity);
            record.series.add(reading.point, self.capacity);
            self.has_changed = true;
        }
    }

    fn add_finished(&mut self, record: Record) {
        self.finished.push_back(record);
        self.keep_finished(MAX_FINISHED);
        self.has_changed = true;
    }

    fn keep_finished(&mut self, count: usize) {
        self.finished.drain(..self.finished.len().saturating_sub(count));
    }

    /// Every record, oldest first, with whether its container has finished.
    pub fn records(&self) -> impl Iterator<Item = (&Record, bool)> {
        self.finished
            .iter()
            .map(|record| (record, true))
            .chain(self.live.values().chain(&self.restored).map(|record| (record, false)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(history: &mut History, workloads: std::ops::Range<u64>, ticks: std::ops::Range<u32>) {
        let identities: Vec<_> = workloads
            .map(|id| {
                (id, Rc::new(Identity { container_id: id.to_string(), ..Identity::default() }))
            })
            .collect();
        for tick in ticks {
            let point = [f64::from(tick); 10];
            let readings = identities.iter().map(|(id, identity)| Reading {
                workload: *id,
                uid: None,
                identity: Rc::clone(identity),
                point: &point,
            });
            history.record(&readings.collect::<Vec<_>>(), point[0]);
        }
    }

    fn lengths(history: &History) -> Vec<usize> {
        history.records().map(|(record, _)| record.series.points().len()).collect()
    }

    #[test]
    fn a_series_stops_at_a_thousand_points() {
        let mut history = History::new(1 << 20, 10);
        run(&mut history, 0..1, 0..1200);
        assert_eq!(lengths(&history), [1000]);
    }

    #[test]
    fn more_containers_share_the_same_budget() {
        let mut history = History::new(8000, 10);
        run(&mut history, 0..2, 0..200);
        assert_eq!(lengths(&history), [49; 2]);
        run(&mut history, 0..10, 200..400);
        assert_eq!(lengths(&history), [9; 10]);
        run(&mut history, 0..500, 400..410);
        assert_eq!(lengths(&history), [3; 25]);

        let mut none = History::new(0, 10);
        run(&mut none, 0..2, 0..5);
        assert_eq!(lengths(&none), [0; 0]);
    }

    #[test]
    fn the_last_twenty_five_finished_containers_are_kept() {
        let mut history = History::new(1 << 20, 10);
        run(&mut history, 0..30, 0..2);
        (0..30).for_each(|id| history.finish(id));
        let kept: Vec<_> = history
            .records()
            .map(|(record, finished)| (record.identity.container_id.clone(), finished))
            .collect();
        assert_eq!(kept, (5..30).map(|id| (id.to_string(), true)).collect::<Vec<_>>());
    }
}

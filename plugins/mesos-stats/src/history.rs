//! The histories of live and lately finished containers, within one memory budget.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use crate::identity::Identity;
use crate::series::Series;

const MAX_POINTS: usize = 1000;
const MIN_POINTS: usize = 3;
const MAX_FINISHED: usize = 25;

pub struct History {
    /// By workload.
    live: BTreeMap<u64, Record>,
    finished: VecDeque<Record>,
    /// The budget, as a number of points.
    budget: usize,
    width: usize,
}

pub struct Record {
    pub identity: Rc<Identity>,
    pub series: Series,
}

impl History {
    pub fn new(budget_bytes: usize, width: usize) -> History {
        History {
            live: BTreeMap::new(),
            finished: VecDeque::new(),
            budget: budget_bytes / (width * size_of::<f64>()),
            width,
        }
    }

    /// Adds a point for each workload. Every series gets an equal share of the budget, less the one
    /// point that it holds while thinning.
    pub fn record(&mut self, samples: Vec<(u64, &Rc<Identity>, &[f64])>) {
        let most_series = self.budget / (MIN_POINTS + 1);
        for (id, identity, _) in &samples {
            if !self.live.contains_key(id) && self.live.len() < most_series {
                self.live.insert(
                    *id,
                    Record { identity: Rc::clone(identity), series: Series::new(self.width) },
                );
            }
        }
        self.keep_finished(most_series - self.live.len());
        let share = self.budget / (self.live.len() + self.finished.len()).max(1);
        let capacity = share.saturating_sub(1).clamp(MIN_POINTS, MAX_POINTS);

        self.live
            .values_mut()
            .chain(&mut self.finished)
            .for_each(|record| record.series.thin_to(capacity));
        for (id, identity, point) in samples {
            if let Some(record) = self.live.get_mut(&id) {
                record.identity = Rc::clone(identity);
                record.series.add(point, capacity);
            }
        }
    }

    pub fn finish(&mut self, workload: u64) {
        self.finished.extend(self.live.remove(&workload));
        self.keep_finished(MAX_FINISHED);
    }

    fn keep_finished(&mut self, count: usize) {
        self.finished.drain(..self.finished.len().saturating_sub(count));
    }

    /// Every record, oldest first, with whether its container has finished.
    pub fn records(&self) -> impl Iterator<Item = (&Record, bool)> {
        self.finished
            .iter()
            .map(|record| (record, true))
            .chain(self.live.values().map(|record| (record, false)))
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
            history.record(
                identities.iter().map(|(id, identity)| (*id, identity, &point[..])).collect(),
            );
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

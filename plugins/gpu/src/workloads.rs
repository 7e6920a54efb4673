//! Which workload was given which GPU, and what each one uses now.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Row, Setup, Snapshot, Workload};

use crate::cards::{CardMap, place_labels};

pub struct Workloads {
    no_labels: Labels,
    processes: PlaceReadings,
    memory: Reading<f64>,
    utilization: Reading<f64>,
    has_ended: Reading<u64>,
    allocations: PlaceReadings,
    /// Present only if all the card's processes could be listed.
    process_count: Reading<u64>,
    card_utilization: Reading<f64>,
    has_unknown_use: Reading<u64>,
    allocated: Family,
    pub attributed: UseFamilies,
    pub unattributed: UseFamilies,
}

/// A card, and one MIG instance of it or the empty string.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place<'a> {
    card: &'a str,
    instance: &'a str,
}

struct PlaceReadings {
    card: Reading<str>,
    instance: Reading<str>,
}

impl PlaceReadings {
    fn new(setup: &mut Setup, table: &str) -> Result<PlaceReadings> {
        Ok(PlaceReadings {
            card: setup.reading(table, "gpu")?,
            instance: setup.reading(table, "gpu_instance")?,
        })
    }

    fn rows<'a>(&self, workload: Workload<'a>) -> impl Iterator<Item = (Place<'a>, Row<'a>)> {
        workload.rows(&self.card).filter_map(|row| {
            let instance = row.get(&self.instance).unwrap_or_default();
            Some((Place { card: row.get(&self.card)?, instance }, row))
        })
    }
}

#[derive(Clone, Copy)]
pub struct UseFamilies {
    pub memory: Family,
    pub utilization: Family,
    pub processes: Family,
}

impl UseFamilies {
    fn new(setup: &mut Setup, prefix: &str, whose: &str) -> Result<UseFamilies> {
        Ok(UseFamilies {
            memory: setup.gauge(
                &format!("{prefix}_memory_used_bytes"),
                &format!("GPU memory held by {whose}."),
            )?,
            utilization: setup.gauge(
                &format!("{prefix}_utilization_ratio"),
                &format!("Share of the card's time used by {whose}."),
            )?,
            processes: setup.gauge(
                &format!("{prefix}_processes"),
                &format!("The number of {whose} on the card."),
            )?,
        })
    }

    fn report(&self, labels: &Labels, uses: &Uses<'_>, cards: &CardMap<'_>, output: &mut Output) {
        for (place, used) in uses {
            let labels = place_labels(cards, labels, place.card, place.instance);
            let ratio = used.percent.map(|percent| (percent / 100.0).min(1.0));
            output.set(self.memory, &labels, used.memory);
            output.set(self.utilization, &labels, ratio);
            output.set(self.processes, &labels, used.processes);
        }
    }
}

/// A sum is unknown if any of its parts is.
#[derive(Clone, Copy)]
struct Use {
    memory: Option<f64>,
    percent: Option<f64>,
    processes: f64,
}

const IDLE: Use = Use { memory: Some(0.0), percent: Some(0.0), processes: 0.0 };

type Uses<'a> = BTreeMap<Place<'a>, Use>;

impl Workloads {
    pub fn new(setup: &mut Setup) -> Result<Workloads> {
        Ok(Workloads {
            no_labels: Labels::none(),
            processes: PlaceReadings::new(setup, "gpu:processes")?,
            memory: setup.reading("gpu:processes", "memory_bytes")?,
            utilization: setup.reading("gpu:processes", "utilization_percent")?,
            has_ended: setup.reading("gpu:processes", "has_ended")?,
            allocations: PlaceReadings::new(setup, "gpu:allocations")?,
            process_count: setup.reading("gpu:devices", "processes")?,
            card_utilization: setup.reading("gpu:devices", "utilization_percent")?,
            has_unknown_use: setup.reading("gpu:devices", "has_unknown_use")?,
            allocated: setup
                .gauge("container_gpu_allocated", "1 for each GPU that the container was given.")?,
            attributed: UseFamilies::new(setup, "container_gpu", "the workload's processes")?,
            unattributed: UseFamilies::new(
                setup,
                "gpu_unattributed",
                "processes of no known workload",
            )?,
        })
    }

    pub fn report(&self, snapshot: &Snapshot, cards: &CardMap<'_>, output: &mut Output) {
        let unattributed = self.uses(snapshot.machine());
        self.unattributed.report(&self.no_labels, &unattributed, cards, output);
        let users: Vec<_> = snapshot
            .workloads()
            .flat_map(|user| self.processes.rows(user).map(move |(place, _)| (user, place)))
            .collect();

        for workload in snapshot.workloads() {
            let mut uses = self.uses(workload);
            let given: BTreeSet<_> =
                self.allocations.rows(workload).map(|(place, _)| place).collect();
            for place in given {
                let labels = place_labels(cards, workload.labels(), place.card, place.instance);
                output.set(self.allocated, &labels, 1.0);
                // It is idle there only if every process on the card is known to be another's.
                let has_strangers = unattributed
                    .iter()
                    .any(|(other, used)| other.card == place.card && used.processes > 0.0);
                let may_be_its_own = users
                    .iter()
                    .any(|(user, other)| overlap(place, *other) && may_act_for(*user, workload));
                if !has_strangers
                    && !may_be_its_own
                    && let Some(idle) = cards.get(place.card).and_then(|card| self.idle(card.row))
                {
                    uses.entry(place).or_insert(idle);
                }
            }
            if !uses.is_empty() {
                self.attributed.report(workload.labels(), &uses, cards, output);
            }
        }
    }

    /// The figures of a holder with no process on a card, as far as the driver could have shown otherwise.
    fn idle(&self, card: Row<'_>) -> Option<Use> {
        card.get(&self.process_count)?;
        let is_use_known = card.get(&self.card_utilization).is_some()
            && card.get(&self.has_unknown_use) != Some(1);
        Some(Use { percent: is_use_known.then_some(0.0), ..IDLE })
    }

    fn uses<'a>(&self, workload: Workload<'a>) -> Uses<'a> {
        let add = |sum: Option<f64>, part: Option<f64>| Some(sum? + part?);
        let mut uses = Uses::new();
        for (place, row) in self.processes.rows(workload) {
            let used = uses.entry(place).or_insert(IDLE);
            used.memory = add(used.memory, row.get(&self.memory));
            used.percent = add(used.percent, row.get(&self.utilization));
            used.processes += f64::from(row.get(&self.has_ended) != Some(1));
        }
        uses
    }
}

fn overlap(held: Place<'_>, used: Place<'_>) -> bool {
    held.card == used.card && (held.instance.is_empty() || held.instance == used.instance)
}

/// Whether a process that is charged to `user` may be the `holder`'s as well: one lies inside the other,
/// and the outer one is the holder, or a job, which is charged for all beneath it.
fn may_act_for(user: Workload<'_>, holder: Workload<'_>) -> bool {
    let is_inside = |inner: Workload<'_>, outer: Workload<'_>| {
        successors(Some(inner), |workload| workload.parent()).any(|one| one.id() == outer.id())
    };
    is_inside(user, holder) || (user.attribute("kind") == Some("job") && is_inside(holder, user))
}

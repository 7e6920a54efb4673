//! Each workload's running totals on each GPU. They are kept here because only the host sees every sample.

use std::collections::{BTreeMap, BTreeSet};

use super::holdings::Holding;
use super::interval::{CardInterval, Interval};
use super::owners::Owners;
use crate::snapshot::{MACHINE, WorkloadId};
use crate::sources::inventory::Inventory;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountKey {
    /// The machine has the rest: what no workload was charged.
    pub workload: WorkloadId,
    pub card: String,
    pub gpu_instance: Option<u32>,
}

impl AccountKey {
    fn new(workload: WorkloadId, card: &str, gpu_instance: Option<u32>) -> AccountKey {
        let gpu_instance = gpu_instance.filter(|_| workload != MACHINE);
        AccountKey { workload, card: card.to_owned(), gpu_instance }
    }
}

#[derive(Default)]
pub struct Account {
    /// `None` until the driver could have shown use.
    pub busy_seconds: Option<f64>,
    pub held_seconds: f64,
    pub energy_millijoules: u64,
}

/// A card's energy counter. The accounts of the card and `ended_millijoules` add up to it.
#[derive(Default)]
pub struct Meter {
    millijoules: u64,
    /// Whether it was read at the end of the last interval.
    is_current: bool,
    /// What was charged to workloads that have ended.
    pub ended_millijoules: u64,
}

#[derive(Default)]
pub struct Ledger {
    pub accounts: BTreeMap<AccountKey, Account>,
    /// By card, for those that have a counter.
    pub meters: BTreeMap<String, Meter>,
    settled_nanos: Option<u64>,
}

/// What one collection knows of the workloads.
pub struct Workloads<'a> {
    pub inventory: &'a Inventory,
    pub owners: &'a Owners<'a>,
    pub holdings: &'a BTreeSet<Holding>,
}

/// Each workload with a process on a card or MIG instance, and its share of the time if that is known.
type Users = BTreeMap<WorkloadId, Option<f64>>;

impl Ledger {
    pub fn close_ended(&mut self, inventory: &Inventory) {
        self.accounts.retain(|key, account| {
            let is_live = key.workload == MACHINE || inventory.workload(key.workload).is_some();
            if let Some(meter) = self.meters.get_mut(&key.card).filter(|_| !is_live) {
                meter.ended_millijoules += account.energy_millijoules;
            }
            is_live
        });
    }

    pub fn settle(&mut self, interval: &Interval, workloads: &Workloads<'_>) {
        let since = |nanos: Option<u64>| {
            nanos.map_or(0.0, |nanos| interval.ended_nanos.saturating_sub(nanos) as f64 / 1e9)
        };
        let sampled_seconds = since(interval.began_nanos);
        // Longer than that if intervals were dropped for want of a collection.
        let settled = self.settled_nanos.replace(interval.ended_nanos);
        let elapsed_seconds = since(interval.began_nanos.and(settled)).max(sampled_seconds);
        // A workload may have begun at any time since the last collection.
        let age = |workload| {
            let created = workloads.inventory.workload(workload)?.created_unix_seconds;
            let age = created.map_or(f64::MAX, |time| interval.ended_unix_seconds - time as f64);
            (age >= 0.0).then_some(age)
        };
        for card in &interval.cards {
            let energy = self.read_meter(card, interval.began_nanos.is_some());
            let holders = workloads
                .holdings
                .iter()
                .filter(|held| held.device.card == card.key && age(held.workload).is_some());
            let holders: BTreeSet<_> = holders
                .map(|held| AccountKey::new(held.workload, &card.key, held.device.gpu_instance))
                .collect();
            let mut present = holders.clone();
            let mut unmeasured = BTreeSet::new();
            let mut rest = energy;
            for (&instance, share) in &card.shares {
                let key = |workload| AccountKey::new(workload, &card.key, instance);
                let users = users_of(card, instance, workloads.owners);
                for (&workload, busy) in &users {
                    self.add_busy(key(workload), busy.map(|busy| busy * sampled_seconds));
                    unmeasured.extend(busy.is_none().then(|| key(workload)));
                    if !holders.contains(&AccountKey::new(workload, &card.key, None)) {
                        present.insert(key(workload));
                    }
                }
                let own = holders.iter().filter(|holder| holder.gpu_instance == instance);
                let weights = energy_weights(&users, own.map(|holder| holder.workload).collect());
                let total: f64 = weights.values().sum();
                for (workload, weight) in weights {
                    let part = ((energy as f64 * share * weight / total) as u64).min(rest);
                    self.accounts.entry(key(workload)).or_default().energy_millijoules += part;
                    rest -= part;
                }
            }
            let machine = AccountKey::new(MACHINE, &card.key, None);
            self.accounts.entry(machine.clone()).or_default().energy_millijoules += rest;
            present.insert(machine);
            for key in present {
                let seconds = age(key.workload).unwrap_or(0.0).min(elapsed_seconds);
                self.accounts.entry(key.clone()).or_default().held_seconds += seconds;
                if card.is_use_known && !unmeasured.contains(&key) {
                    self.add_busy(key, Some(0.0));
                }
            }
        }
    }

    fn add_busy(&mut self, key: AccountKey, seconds: Option<f64>) {
        let account = self.accounts.entry(key).or_default();
        if let Some(seconds) = seconds {
            *account.busy_seconds.get_or_insert(0.0) += seconds;
        }
    }

    /// The energy of the interval. What the card used while nobody watched goes to the machine at once.
    fn read_meter(&mut self, card: &CardInterval, follows_last: bool) -> u64 {
        let Some(reading) = card.energy_millijoules else {
            if let Some(meter) = self.meters.get_mut(&card.key) {
                meter.is_current = false;
            }
            return 0;
        };
        let meter = self.meters.entry(card.key.clone()).or_default();
        // The counter begins again with the driver, and so do its parts.
        if reading < meter.millijoules {
            *meter = Meter::default();
            let own = self.accounts.iter_mut().filter(|(key, _)| key.card == card.key);
            own.for_each(|(_, account)| account.energy_millijoules = 0);
        }
        let used = reading - std::mem::replace(&mut meter.millijoules, reading);
        if std::mem::replace(&mut meter.is_current, true) && follows_last {
            return used;
        }
        let machine = AccountKey::new(MACHINE, &card.key, None);
        self.accounts.entry(machine).or_default().energy_millijoules += used;
        0
    }
}

fn users_of(card: &CardInterval, instance: Option<u32>, owners: &Owners<'_>) -> Users {
    let mut users = Users::new();
    for process in card.processes.iter().filter(|process| process.gpu_instance == instance) {
        let busy = users.entry(owners.of(&process.origin).unwrap_or(MACHINE)).or_insert(Some(0.0));
        *busy = busy.zip(process.busy).map(|(sum, part)| sum + part);
    }
    users
}

/// By busy time, if all of that is known and there was any. Else equally among the holders, and with
/// none of those, among the workloads that have a process there.
fn energy_weights(users: &Users, holders: Vec<WorkloadId>) -> BTreeMap<WorkloadId, f64> {
    let by_time: Option<BTreeMap<_, _>> =
        users.iter().map(|(workload, busy)| Some((*workload, (*busy)?))).collect();
    let by_time = by_time.filter(|weights| weights.values().any(|busy| *busy > 0.0));
    let equals = if holders.is_empty() { users.keys().copied().collect() } else { holders };
    by_time.unwrap_or_else(|| equals.into_iter().map(|workload| (workload, 1.0)).collect())
}

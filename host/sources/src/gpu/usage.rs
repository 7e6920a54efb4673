//! Each workload's running totals on each GPU. They are kept here because only the host sees every sample.

use std::collections::{BTreeMap, BTreeSet};

use super::holdings::Holding;
use super::interval::{CardInterval, Interval};
use super::owners::Owners;
use crate::inventory::Inventory;
use gaugelet_model::snapshot::{MACHINE, WorkloadId};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountKey {
    /// The machine has the rest: what no workload was charged.
    pub workload: WorkloadId,
    pub card: String,
    pub gpu_instance: Option<u32>,
}

impl AccountKey {
    fn new(workload: WorkloadId, card: &str, gpu_instance: Option<u32>) -> AccountKey {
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

/// The accounts with a process on a card, and each one's share of the time if that is known.
type Users = BTreeMap<AccountKey, Option<f64>>;

/// The times of one interval.
struct Span {
    is_first: bool,
    sampled_seconds: f64,
    /// More than was sampled, if intervals were dropped for want of a collection.
    elapsed_seconds: f64,
    ended_unix_seconds: f64,
}

impl Span {
    /// How much of it a workload was there for, in seconds. It may have begun at any time since the last collection.
    fn lived_by(&self, workload: WorkloadId, workloads: &Workloads<'_>) -> Option<f64> {
        let created = workloads.inventory.workload(workload)?.created_unix_seconds;
        let age = created.map_or(f64::MAX, |time| self.ended_unix_seconds - time as f64);
        (age >= 0.0).then_some(age.min(self.elapsed_seconds))
    }
}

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
        let settled = self.settled_nanos.replace(interval.ended_nanos);
        let sampled_seconds = since(interval.began_nanos);
        let span = Span {
            is_first: interval.began_nanos.is_none(),
            sampled_seconds,
            elapsed_seconds: since(interval.began_nanos.and(settled)).max(sampled_seconds),
            ended_unix_seconds: interval.ended_unix_seconds,
        };
        for card in &interval.cards {
            let holders = workloads.holdings.iter().filter(|held| {
                held.device.card == card.key && span.lived_by(held.workload, workloads).is_some()
            });
            let holders: BTreeSet<_> = holders
                .map(|held| AccountKey::new(held.workload, &card.key, held.device.gpu_instance))
                .collect();
            let users = users_of(card, workloads.owners);
            self.charge_time(card, &holders, &users, &span, workloads);
            self.charge_energy(card, &holders, &users, &span);
        }
    }

    fn charge_time(
        &mut self,
        card: &CardInterval,
        holders: &BTreeSet<AccountKey>,
        users: &Users,
        span: &Span,
        workloads: &Workloads<'_>,
    ) {
        let whole_card = |workload| AccountKey::new(workload, &card.key, None);
        let machine = whole_card(MACHINE);
        let keys: BTreeSet<_> = holders.iter().chain(users.keys()).chain([&machine]).collect();
        // The machine has one account for the whole card.
        for key in keys.into_iter().filter(|key| key.workload != MACHINE || **key == machine) {
            let account = self.accounts.entry(key.clone()).or_default();
            if let Some(busy) = users.get(key).copied().unwrap_or(card.is_use_known.then_some(0.0))
            {
                *account.busy_seconds.get_or_insert(0.0) += busy * span.sampled_seconds;
            }
            // The holder of a whole card is not charged again for an instance that it has a process on.
            if holders.contains(key) || !holders.contains(&whole_card(key.workload)) {
                account.held_seconds += span.lived_by(key.workload, workloads).unwrap_or(0.0);
            }
        }
    }

    fn charge_energy(
        &mut self,
        card: &CardInterval,
        holders: &BTreeSet<AccountKey>,
        users: &Users,
        span: &Span,
    ) {
        let energy = self.read_meter(card, !span.is_first);
        let mut rest = energy;
        for (&instance, share) in &card.shares {
            let weights = energy_weights(instance, holders, users);
            let total: f64 = weights.values().sum();
            for (key, weight) in weights.into_iter().filter(|(key, _)| key.workload != MACHINE) {
                let part = ((energy as f64 * share * weight / total) as u64).min(rest);
                self.accounts.entry(key.clone()).or_default().energy_millijoules += part;
                rest -= part;
            }
        }
        self.add_to_rest(card, rest);
    }

    fn add_to_rest(&mut self, card: &CardInterval, millijoules: u64) {
        let machine = AccountKey::new(MACHINE, &card.key, None);
        self.accounts.entry(machine).or_default().energy_millijoules += millijoules;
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
        self.add_to_rest(card, used);
        0
    }
}

fn users_of(card: &CardInterval, owners: &Owners<'_>) -> Users {
    let mut users = Users::new();
    for process in &card.processes {
        let workload = owners.of(&process.origin).unwrap_or(MACHINE);
        let key = AccountKey::new(workload, &card.key, process.gpu_instance);
        let busy = users.entry(key).or_insert(Some(0.0));
        *busy = busy.zip(process.busy).map(|(sum, part)| sum + part);
    }
    users
}

/// By busy time, if all of that is known and there was any. Else equally among the holders, and with
/// none of those, among the workloads that have a process there.
fn energy_weights<'a>(
    instance: Option<u32>,
    holders: &'a BTreeSet<AccountKey>,
    users: &'a Users,
) -> BTreeMap<&'a AccountKey, f64> {
    let users = users.iter().filter(|(key, _)| key.gpu_instance == instance);
    let by_time: Option<BTreeMap<_, _>> =
        users.clone().map(|(key, busy)| Some((key, (*busy)?))).collect();
    if let Some(weights) = by_time.filter(|weights| weights.values().any(|busy| *busy > 0.0)) {
        return weights;
    }
    let holders = holders.iter().filter(|key| key.gpu_instance == instance);
    let by_holding: BTreeMap<_, _> = holders.map(|key| (key, 1.0)).collect();
    if by_holding.is_empty() { users.map(|(key, _)| (key, 1.0)).collect() } else { by_holding }
}

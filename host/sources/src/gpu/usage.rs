//! Each workload's total time and energy on each GPU. The host keeps them, because only the host sees every sample.

use std::collections::{BTreeMap, BTreeSet};

use gaugelet_model::snapshot::{MACHINE, WorkloadId};

use super::holdings::Holding;
use super::interval::{CardInterval, Interval};
use super::owners::Owners;
use crate::inventory::Inventory;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountKey {
    /// The machine's account has whatever was not charged to a workload.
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
    /// `None` until there has been an interval in which the workload's use was known.
    pub busy_seconds: Option<f64>,
    pub held_seconds: f64,
    pub energy_millijoules: u64,
}

/// A card's energy counter. The accounts of the card and `ended_millijoules` add up to it.
#[derive(Default)]
pub struct Meter {
    millijoules: u64,
    /// Whether the counter was read at the end of the last interval.
    is_current: bool,
    /// What was charged to workloads that have ended.
    pub ended_millijoules: u64,
}

#[derive(Default)]
pub struct UsageLedger {
    pub accounts: BTreeMap<AccountKey, Account>,
    /// The meter of each card that has an energy counter.
    pub meters: BTreeMap<String, Meter>,
    /// The end of the last interval that was charged.
    charged_until_nanos: Option<u64>,
}

/// What one collection knows about which workload uses and holds which card.
pub struct Attribution<'a> {
    pub inventory: &'a Inventory,
    pub owners: &'a Owners<'a>,
    pub holdings: &'a BTreeSet<Holding>,
}

/// The accounts with a process on a card, each with its share of the card's time if that is known.
type Users = BTreeMap<AccountKey, Option<f64>>;

/// The times of one interval.
struct Span {
    is_first: bool,
    sampled_seconds: f64,
    /// This exceeds `sampled_seconds` if intervals were dropped because no collection took them.
    elapsed_seconds: f64,
    ended_unix_seconds: f64,
}

impl Span {
    /// For how many seconds of the interval a workload existed. `None` if the workload was created after it.
    fn seconds_alive(&self, workload: WorkloadId, attribution: &Attribution<'_>) -> Option<f64> {
        let created = attribution.inventory.workload(workload)?.created_unix_seconds();
        let age = created.map_or(f64::MAX, |time| self.ended_unix_seconds - time as f64);
        if age >= 0.0 { Some(age.min(self.elapsed_seconds)) } else { None }
    }
}

impl UsageLedger {
    /// Closes the accounts of workloads that have ended.
    pub fn close_ended(&mut self, inventory: &Inventory) {
        self.accounts.retain(|key, account| {
            let is_live = key.workload == MACHINE || inventory.workload(key.workload).is_some();
            if !is_live && let Some(meter) = self.meters.get_mut(&key.card) {
                meter.ended_millijoules += account.energy_millijoules;
            }
            is_live
        });
    }

    /// Charges an interval's time and energy to the workloads.
    pub fn charge(&mut self, interval: &Interval, attribution: &Attribution<'_>) {
        let since = |nanos: Option<u64>| {
            nanos.map_or(0.0, |nanos| interval.ended_nanos.saturating_sub(nanos) as f64 / 1e9)
        };
        let last_charged = self.charged_until_nanos.replace(interval.ended_nanos);
        let sampled_seconds = since(interval.began_nanos);
        let span = Span {
            is_first: interval.began_nanos.is_none(),
            sampled_seconds,
            elapsed_seconds: since(interval.began_nanos.and(last_charged)).max(sampled_seconds),
            ended_unix_seconds: interval.ended_unix_seconds,
        };
        for card in &interval.cards {
            let holders = attribution.holdings.iter().filter(|held| {
                held.device.card == card.key
                    && span.seconds_alive(held.workload, attribution).is_some()
            });
            let holders: BTreeSet<_> = holders
                .map(|held| AccountKey::new(held.workload, &card.key, held.device.gpu_instance))
                .collect();
            let users = users_of(card, attribution.owners);
            self.charge_time(card, &holders, &users, &span, attribution);
            self.charge_energy(card, &holders, &users, &span);
        }
    }

    fn charge_time(
        &mut self,
        card: &CardInterval,
        holders: &BTreeSet<AccountKey>,
        users: &Users,
        span: &Span,
        attribution: &Attribution<'_>,
    ) {
        let whole_card = |workload| AccountKey::new(workload, &card.key, None);
        let machine = whole_card(MACHINE);
        let keys: BTreeSet<_> = holders.iter().chain(users.keys()).chain([&machine]).collect();
        // The machine has one account for the whole card.
        for key in keys.into_iter().filter(|key| key.workload != MACHINE || **key == machine) {
            let account = self.accounts.entry(key.clone()).or_default();
            let busy = match users.get(key) {
                Some(busy) => *busy,
                None if card.is_use_known => Some(0.0),
                None => None,
            };
            if let Some(busy) = busy {
                *account.busy_seconds.get_or_insert(0.0) += busy * span.sampled_seconds;
            }
            // The holder of a whole card is not charged again for an instance that it has a process on.
            if holders.contains(key) || !holders.contains(&whole_card(key.workload)) {
                account.held_seconds +=
                    span.seconds_alive(key.workload, attribution).unwrap_or(0.0);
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
        self.charge_machine(card, rest);
    }

    fn charge_machine(&mut self, card: &CardInterval, millijoules: u64) {
        let machine = AccountKey::new(MACHINE, &card.key, None);
        self.accounts.entry(machine).or_default().energy_millijoules += millijoules;
    }

    /// Returns the energy used in the interval. Energy used while the counter was not being read goes to the machine.
    fn read_meter(&mut self, card: &CardInterval, follows_last: bool) -> u64 {
        let Some(reading) = card.energy_millijoules else {
            if let Some(meter) = self.meters.get_mut(&card.key) {
                meter.is_current = false;
            }
            return 0;
        };
        let meter = self.meters.entry(card.key.clone()).or_default();
        // The counter restarts when the driver is reloaded. The accounts add up to it, so they restart too.
        if reading < meter.millijoules {
            *meter = Meter::default();
            for (key, account) in &mut self.accounts {
                if key.card == card.key {
                    account.energy_millijoules = 0;
                }
            }
        }
        let used = reading - meter.millijoules;
        let was_current = meter.is_current;
        meter.millijoules = reading;
        meter.is_current = true;
        if was_current && follows_last {
            return used;
        }
        self.charge_machine(card, used);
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

/// Divides an instance's energy by busy time, if every user's is known and some is above zero. Otherwise divides it
/// equally among the holders, or with no holders, among the workloads that have a process on the instance.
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

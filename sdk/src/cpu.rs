//! CPU use and limits on any cgroup version. They need the tables `cgroup*` and `machine:*`.

use crate::Value::{Absent, Failed, Present, Unlimited};
use crate::machine::CLOCK_TICKS;
use crate::quantity::within;
use crate::{Quantity, Reading, Result, Setup, Workload};

const fn v1_stat(key: &'static str) -> Quantity {
    Quantity::raw("cgroup1.cpu:cpu.stat", key)
}

const fn v2_stat(key: &'static str) -> Quantity {
    Quantity::raw("cgroup2:cpu.stat", key)
}

const fn ticks(key: &'static str) -> Quantity {
    Quantity::raw("cgroup1.cpuacct:cpuacct.stat", key)
}

const fn v2_max(key: &'static str) -> Quantity {
    Quantity::raw("cgroup2:cpu.max", key)
}

/// CPU time used, in seconds.
pub const SECONDS: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup1.cpuacct:cpuacct.usage", "").per(1e9),
    v2_stat("usage_usec").per(1e6),
]);

/// CPU time used in user mode, in seconds.
pub const USER_SECONDS: Quantity = Quantity::first_of(&[
    Quantity::ratio(&[ticks("user"), CLOCK_TICKS]),
    v2_stat("user_usec").per(1e6),
]);

/// CPU time used in the kernel, in seconds.
pub const SYSTEM_SECONDS: Quantity = Quantity::first_of(&[
    Quantity::ratio(&[ticks("system"), CLOCK_TICKS]),
    v2_stat("system_usec").per(1e6),
]);

/// Quota periods in which the workload ran.
pub const PERIODS: Quantity = Quantity::first_of(&[v1_stat("nr_periods"), v2_stat("nr_periods")]);

/// Quota periods in which it was throttled.
pub const THROTTLED_PERIODS: Quantity = Quantity::computed(
    &[Quantity::first_of(&[v1_stat("nr_throttled"), v2_stat("nr_throttled")]), PERIODS],
    |values| within(values[0], values[1], 1.0),
)
.by_rule("part_of_periods");

/// Time spent throttled, in seconds.
pub const THROTTLED_SECONDS: Quantity =
    Quantity::first_of(&[v1_stat("throttled_time").per(1e9), v2_stat("throttled_usec").per(1e6)]);

/// Quota periods in which it drew on its burst allowance.
pub const BURST_PERIODS: Quantity =
    Quantity::first_of(&[v1_stat("nr_bursts"), v2_stat("nr_bursts")]);

/// CPU time used above the quota, in seconds.
pub const BURST_SECONDS: Quantity =
    Quantity::first_of(&[v1_stat("burst_time").per(1e9), v2_stat("burst_usec").per(1e6)]);

/// CPU time allowed in each period, in microseconds.
pub const QUOTA_MICROS: Quantity =
    Quantity::first_of(&[Quantity::raw("cgroup1.cpu:cpu.cfs_quota_us", ""), v2_max("#0")]);

/// The quota's period, in microseconds.
pub const PERIOD_MICROS: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup1.cpu:cpu.cfs_period_us", ""),
    Quantity::computed(&[v2_max("#0"), v2_max("#1"), v2_max("#2")], |fields| match fields {
        // The kernel's default, where `cpu.max` has only a quota.
        [Present(_) | Unlimited, Absent, _] => Present(100_000.0),
        [_, period, Absent] => *period,
        _ => Failed,
    })
    .by_rule("period"),
]);

/// The quota as a number of CPUs.
pub const LIMIT: Quantity = Quantity::ratio(&[QUOTA_MICROS, PERIOD_MICROS]);

/// The v2 weight, as the kernel has it.
pub const WEIGHT: Quantity = Quantity::raw("cgroup2:cpu.weight", "");

/// Spares reading v2's `cpu.stat` on a hybrid machine, for a plugin that reads it only through the constants here.
/// Call it after subscribing.
pub fn skip_redundant(setup: &mut Setup) {
    let v1 =
        ["cgroup1.cpuacct:cpuacct.usage", "cgroup1.cpuacct:cpuacct.stat", "cgroup1.cpu:cpu.stat"];
    setup.mark_fallback("cgroup2:cpu.stat", &v1);
}

/// CPU shares, where they can be known.
///
/// v2 has only a weight. Runtimes have mapped shares to it by two formulas, and the file does not say
/// by which, so there the runtime's own record is the only source.
pub struct Shares {
    v1: Reading<f64>,
    weight: Reading<f64>,
}

impl Shares {
    /// Subscribes to what it needs.
    pub fn new(setup: &mut Setup) -> Result<Shares> {
        Ok(Shares {
            v1: setup.reading("cgroup1.cpu:cpu.shares", "")?,
            weight: setup.reading("cgroup2:cpu.weight", "")?,
        })
    }

    /// A workload's shares.
    pub fn of(&self, workload: Workload<'_>) -> Option<f64> {
        workload.get(&self.v1).or_else(|| {
            let weight = workload.get(&self.weight)?;
            match workload.attribute("container.cpu_shares") {
                Some(shares) => shares.parse().ok(),
                // The runtime set nothing, so one version's default stands for the other's.
                None => (weight == 100.0 && workload.attribute("container.runtime").is_some())
                    .then_some(1024.0),
            }
        })
    }
}

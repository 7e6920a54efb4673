//! Figures of the whole machine. They need the tables `machine:*`.

use crate::Quantity;
use crate::quantity::within;

const fn meminfo(key: &'static str) -> Quantity {
    Quantity::raw("machine:meminfo", key).per(1.0 / 1024.0)
}

/// RAM, in bytes.
pub const MEMORY: Quantity = meminfo("MemTotal");

/// Swap space, in bytes.
pub const SWAP: Quantity = meminfo("SwapTotal");

/// Swap space in use, in bytes.
pub const SWAP_USED: Quantity = Quantity::difference(&[SWAP, SWAP_FREE]);

const SWAP_FREE: Quantity =
    Quantity::computed(&[meminfo("SwapFree"), SWAP], |values| within(values[0], values[1], 0.0))
        .by_rule("part_of_swap");

/// How many processes the OOM killer has killed since the machine started, in any cgroup.
pub const OOM_KILLS: Quantity = Quantity::raw("machine:vmstat", "oom_kill");

/// Clock ticks in a second: the unit of `cpuacct.stat`.
pub const CLOCK_TICKS: Quantity = Quantity::raw("machine:info", "clock_ticks");

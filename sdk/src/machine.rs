//! Figures of the whole machine. They need the tables `machine:*`.

use crate::Quantity;

const fn meminfo(key: &'static str) -> Quantity {
    Quantity::raw("machine:meminfo", key).per(1.0 / 1024.0)
}

/// RAM, in bytes.
pub const MEMORY: Quantity = meminfo("MemTotal");

/// Swap space, in bytes.
pub const SWAP: Quantity = meminfo("SwapTotal");

/// Swap space in use, in bytes.
pub const SWAP_USED: Quantity = Quantity::difference(&[SWAP, meminfo("SwapFree")]);

/// Clock ticks in a second: the unit of `cpuacct.stat`.
pub const CLOCK_TICKS: Quantity = Quantity::raw("machine:info", "clock_ticks");

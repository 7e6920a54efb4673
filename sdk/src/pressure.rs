//! Time spent waiting for a resource, in seconds. They need the tables `cgroup*`, and a mounted v2 hierarchy.
//! <https://docs.kernel.org/accounting/psi.html>

use crate::Quantity;

const fn total(table: &'static str, row: &'static str) -> Quantity {
    Quantity::raw_in_row(table, row, "total").per(1e6)
}

/// Time in which some of the workload's tasks waited for a CPU.
pub const CPU_SOME: Quantity = total("cgroup2:cpu.pressure", "some");

/// Time in which all of them did.
pub const CPU_FULL: Quantity = total("cgroup2:cpu.pressure", "full");

/// Time in which some of its tasks waited for memory.
pub const MEMORY_SOME: Quantity = total("cgroup2:memory.pressure", "some");

/// Time in which all of them did.
pub const MEMORY_FULL: Quantity = total("cgroup2:memory.pressure", "full");

/// Time in which some of its tasks waited for I/O.
pub const IO_SOME: Quantity = total("cgroup2:io.pressure", "some");

/// Time in which all of them did.
pub const IO_FULL: Quantity = total("cgroup2:io.pressure", "full");

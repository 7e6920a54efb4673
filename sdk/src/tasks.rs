//! Processes and threads on any cgroup version. They need the tables `cgroup*`.

use crate::Quantity;

/// Processes in the cgroup itself, without those beneath.
pub const PROCESSES: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup1.cpu:cgroup.procs", "#count"),
    Quantity::raw("cgroup2:cgroup.procs", "#count"),
]);

/// Threads in the cgroup and those beneath. It needs the `pids` controller.
pub const THREADS: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup1.pids:pids.current", ""),
    Quantity::raw("cgroup2:pids.current", ""),
]);

/// The limit on [`THREADS`].
pub const THREAD_LIMIT: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup1.pids:pids.max", ""),
    Quantity::raw("cgroup2:pids.max", ""),
]);

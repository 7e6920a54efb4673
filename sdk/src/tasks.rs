//! Processes and threads on any cgroup version. They need the tables `cgroup*`.

use crate::{Quantity, Setup};

const V1_MEMBERS: &str = "cgroup1.cpu:cgroup.procs";
const V2_MEMBERS: &str = "cgroup2:cgroup.procs";

/// Processes in the cgroup itself. A container also has those of its subgroups, where crun and systemd keep them.
pub const PROCESSES: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup:subtree", "processes"),
    Quantity::raw(V2_MEMBERS, "#count"),
    Quantity::raw(V1_MEMBERS, "#count"),
]);

/// Spares reading v1's list of processes, which is dear, on a hybrid machine. Call it after subscribing.
pub fn skip_redundant(setup: &mut Setup) {
    setup.mark_fallback(V1_MEMBERS, &[V2_MEMBERS]);
}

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

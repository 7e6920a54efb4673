//! Memory use and limits on any cgroup version, in bytes unless stated. A figure includes the
//! cgroups beneath, and a part of [`USAGE`] fails if it is clearly above that. They need the tables
//! `cgroup*` and `machine:*`.

use crate::Value::{Absent, Present, Unlimited};
use crate::quantity::within;
use crate::{Quantity, Value, machine};

/// The kernel's counts move in batches of up to 64 pages.
const BATCH_BYTES: f64 = 64.0 * 4096.0;

/// A key of v1's `memory.stat`.
pub const fn v1_stat(key: &'static str) -> Quantity {
    Quantity::raw("cgroup1.memory:memory.stat", key)
}

/// A key of v2's `memory.stat`.
pub const fn v2_stat(key: &'static str) -> Quantity {
    Quantity::raw("cgroup2:memory.stat", key)
}

const fn file(table: &'static str) -> Quantity {
    Quantity::raw(table, "")
}

fn part_of_whole(values: &[Value<f64>]) -> Value<f64> {
    within(values[0], values[1], BATCH_BYTES)
}

/// The first of `parts`, unless it is clearly above the second.
const fn part_of_usage(parts: &'static [Quantity; 2]) -> Quantity {
    Quantity::computed(parts, part_of_whole).by_rule("part_of_usage")
}

const fn events(key: &'static str) -> Quantity {
    Quantity::raw("cgroup2:memory.events", key)
}

/// All that is charged, page cache included. v2's root has no such file, so there it is anonymous
/// plus file memory.
pub const USAGE: Quantity = Quantity::first_of(&[
    file("cgroup1.memory:memory.usage_in_bytes"),
    file("cgroup2:memory.current"),
    Quantity::sum(&[v2_stat("anon"), v2_stat("file")]).for_root(),
]);

/// The highest [`USAGE`] so far.
pub const PEAK: Quantity = Quantity::first_of(&[
    file("cgroup1.memory:memory.max_usage_in_bytes"),
    file("cgroup2:memory.peak"),
]);

/// [`USAGE`] less [`INACTIVE_FILE`]: what cannot easily be reclaimed. Shared memory counts.
pub const WORKING_SET: Quantity = Quantity::difference(&[USAGE, INACTIVE_FILE]);

/// Anonymous memory, which v1 calls RSS.
pub const ANONYMOUS: Quantity = part_of_usage(&[
    Quantity::first_of(&[v1_stat("total_rss"), v1_stat("rss"), v2_stat("anon")]),
    USAGE,
]);

/// Page cache, shared memory included.
pub const CACHE: Quantity = part_of_usage(&[
    Quantity::first_of(&[v1_stat("total_cache"), v1_stat("cache"), v2_stat("file")]),
    USAGE,
]);

/// Page cache that a process has mapped.
pub const MAPPED_FILE: Quantity = part_of_usage(&[
    Quantity::first_of(&[
        v1_stat("total_mapped_file"),
        v1_stat("mapped_file"),
        v2_stat("file_mapped"),
    ]),
    USAGE,
]);

/// Page cache used of late.
pub const ACTIVE_FILE: Quantity = part_of_usage(&[
    Quantity::first_of(&[v1_stat("total_active_file"), v2_stat("active_file")]),
    USAGE,
]);

/// Page cache not used of late, which is reclaimed first.
pub const INACTIVE_FILE: Quantity = part_of_usage(&[
    Quantity::first_of(&[v1_stat("total_inactive_file"), v2_stat("inactive_file")]),
    USAGE,
]);

/// Page cache that has been changed and not yet written.
pub const DIRTY: Quantity =
    part_of_usage(&[Quantity::first_of(&[v1_stat("total_dirty"), v2_stat("file_dirty")]), USAGE]);

/// Page cache that is being written.
pub const WRITEBACK: Quantity = part_of_usage(&[
    Quantity::first_of(&[v1_stat("total_writeback"), v2_stat("file_writeback")]),
    USAGE,
]);

/// Memory that can never be reclaimed, such as locked pages.
pub const UNEVICTABLE: Quantity = part_of_usage(&[
    Quantity::first_of(&[v1_stat("total_unevictable"), v2_stat("unevictable")]),
    USAGE,
]);

/// Swap in use.
pub const SWAP: Quantity = Quantity::first_of(&[
    v1_stat("total_swap"),
    v1_stat("swap"),
    file("cgroup2:memory.swap.current"),
    machine::SWAP_USED.for_root(),
]);

/// The kernel's own memory. v2 has one figure for it from Linux 5.18.
pub const KERNEL: Quantity = Quantity::computed(
    &[
        Quantity::first_of(&[file("cgroup1.memory:memory.kmem.usage_in_bytes"), v2_stat("kernel")]),
        USAGE,
        USAGE.for_root(),
    ],
    |values| match values[2] {
        Absent => part_of_whole(values),
        // The root's usage leaves the kernel out.
        _ => values[0],
    },
)
.by_rule("kernel_memory");

/// The hard limit.
pub const LIMIT: Quantity =
    Quantity::first_of(&[file("cgroup1.memory:memory.limit_in_bytes"), file("cgroup2:memory.max")]);

/// The hard limit, or the machine's RAM where there is none.
pub const LIMIT_OR_RAM: Quantity =
    Quantity::computed(&[LIMIT, machine::MEMORY], |values| match values[0] {
        Unlimited => values[1],
        limit => limit,
    })
    .by_rule("limit_or_ram");

/// What is reclaimed last: v1's soft limit, or the larger of v2's `memory.min` and `memory.low`.
/// Where none is set, v1 says unlimited and v2 says zero.
pub const RESERVATION: Quantity = Quantity::first_of(&[
    file("cgroup1.memory:memory.soft_limit_in_bytes"),
    Quantity::computed(&[file("cgroup2:memory.min"), file("cgroup2:memory.low")], |values| match (
        values[0], values[1],
    ) {
        (Present(min), Present(low)) => Present(min.max(low)),
        (Unlimited, _) => Unlimited,
        (only, Absent) | (Present(_) | Absent, only) | (only, _) => only,
    })
    .by_rule("reservation"),
]);

/// How many times usage reached the hard limit.
pub const LIMIT_HITS: Quantity =
    Quantity::first_of(&[file("cgroup1.memory:memory.failcnt"), events("max")]);

/// How many processes the OOM killer has killed. v1 leaves out the cgroups beneath.
pub const OOM_KILLS: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup1.memory:memory.oom_control", "oom_kill"),
    events("oom_kill"),
]);

/// How many times the OOM killer has killed a whole cgroup, here or beneath. It needs v2 and Linux 5.17.
pub const OOM_GROUP_KILLS: Quantity = events("oom_group_kill");

/// 1 if the OOM killer takes all of the cgroup's processes at once, as Kubernetes asks for on v2.
pub const OOM_GROUP: Quantity = file("cgroup2:memory.oom.group");

/// How many times the OOM killer has struck. Unlike in [`OOM_KILLS`], a whole cgroup's kill counts once.
/// Where there have been such kills, those of single processes are left out: the kernel does not count them apart.
pub const OOM_EVENTS: Quantity =
    Quantity::computed(&[OOM_KILLS, OOM_GROUP_KILLS, OOM_GROUP, events("oom")], |values| {
        match *values {
            [Present(_), Present(groups), ..] if groups > 0.0 => Present(groups),
            // The first victim is counted before its group is, and an ancestor's group is not counted here.
            [Present(kills), Present(_), Present(1.0), _] => Present(kills.min(1.0)),
            // An older kernel counts only the times that memory ran out.
            [Present(kills), Absent, Present(1.0), alarms] => {
                Present(alarms.present().unwrap_or(1.0).max(1.0).min(kills))
            }
            _ => values[0],
        }
    })
    .by_rule("oom_events");

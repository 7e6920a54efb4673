"""Figures that mean the same on every cgroup version, for `Setup.measure`.

They need the tables `cgroup*` and `machine:*`, or those of their kind. Sizes are in bytes, and a limit that is not
set is None. So is a figure that cannot be true: one that is negative, has wrapped, or is clearly above its whole.
"""

# This file is written from the Rust SDK's constants, by `UPDATE=1 cargo test -p gaugelet-sdk`.
# fmt: off
from . import _rules as rules
from ._formula import AMOUNT, ANY, NANOSECONDS, Column, Computed, FirstOf
from .block_io import IO_READ_BYTES as IO_READ_BYTES
from .block_io import IO_WRITTEN_BYTES as IO_WRITTEN_BYTES
from .plugin import Quantity as Quantity

MACHINE_MEMORY = Column("machine:meminfo", "MemTotal", AMOUNT).per(0.0009765625)
"""RAM, in bytes."""

MACHINE_SWAP = Column("machine:meminfo", "SwapTotal", AMOUNT).per(0.0009765625)
"""Swap space, in bytes."""

MACHINE_SWAP_USED = Computed(rules.difference, MACHINE_SWAP, Computed(rules.part_of_swap, Column("machine:meminfo", "SwapFree", AMOUNT).per(0.0009765625), MACHINE_SWAP))
"""Swap space in use, in bytes."""

MACHINE_OOM_KILLS = Column("machine:vmstat", "oom_kill", AMOUNT)
"""How many processes the OOM killer has killed since the machine started, in any cgroup."""

MACHINE_CLOCK_TICKS = Column("machine:info", "clock_ticks", ANY)
"""Clock ticks in a second: the unit of `cpuacct.stat`."""

CPU_SECONDS = FirstOf(Column("cgroup1.cpuacct:cpuacct.usage", "", NANOSECONDS).per(1000000000.0), Column("cgroup2:cpu.stat", "usage_usec", NANOSECONDS).per(1000000.0))
"""CPU time used, in seconds."""

CPU_USER_SECONDS = FirstOf(Computed(rules.ratio, Column("cgroup1.cpuacct:cpuacct.stat", "user", NANOSECONDS), MACHINE_CLOCK_TICKS), Column("cgroup2:cpu.stat", "user_usec", NANOSECONDS).per(1000000.0))
"""CPU time used in user mode, in seconds."""

CPU_SYSTEM_SECONDS = FirstOf(Computed(rules.ratio, Column("cgroup1.cpuacct:cpuacct.stat", "system", NANOSECONDS), MACHINE_CLOCK_TICKS), Column("cgroup2:cpu.stat", "system_usec", NANOSECONDS).per(1000000.0))
"""CPU time used in the kernel, in seconds."""

CPU_PERIODS = FirstOf(Column("cgroup1.cpu:cpu.stat", "nr_periods", NANOSECONDS), Column("cgroup2:cpu.stat", "nr_periods", NANOSECONDS))
"""Quota periods in which the workload ran."""

CPU_THROTTLED_PERIODS = Computed(rules.part_of_periods, FirstOf(Column("cgroup1.cpu:cpu.stat", "nr_throttled", NANOSECONDS), Column("cgroup2:cpu.stat", "nr_throttled", NANOSECONDS)), CPU_PERIODS)
"""Quota periods in which it was throttled."""

CPU_THROTTLED_SECONDS = FirstOf(Column("cgroup1.cpu:cpu.stat", "throttled_time", NANOSECONDS).per(1000000000.0), Column("cgroup2:cpu.stat", "throttled_usec", NANOSECONDS).per(1000000.0))
"""Time spent throttled, in seconds."""

CPU_BURST_PERIODS = FirstOf(Column("cgroup1.cpu:cpu.stat", "nr_bursts", NANOSECONDS), Column("cgroup2:cpu.stat", "nr_bursts", NANOSECONDS))
"""Quota periods in which it drew on its burst allowance."""

CPU_BURST_SECONDS = FirstOf(Column("cgroup1.cpu:cpu.stat", "burst_time", NANOSECONDS).per(1000000000.0), Column("cgroup2:cpu.stat", "burst_usec", NANOSECONDS).per(1000000.0))
"""CPU time used above the quota, in seconds."""

CPU_QUOTA_MICROS = FirstOf(Column("cgroup1.cpu:cpu.cfs_quota_us", "", NANOSECONDS), Column("cgroup2:cpu.max", "#0", NANOSECONDS))
"""CPU time allowed in each period, in microseconds."""

CPU_PERIOD_MICROS = FirstOf(Column("cgroup1.cpu:cpu.cfs_period_us", "", NANOSECONDS), Computed(rules.period, Column("cgroup2:cpu.max", "#0", NANOSECONDS), Column("cgroup2:cpu.max", "#1", NANOSECONDS), Column("cgroup2:cpu.max", "#2", NANOSECONDS)))
"""The quota's period, in microseconds."""

CPU_LIMIT = Computed(rules.ratio, CPU_QUOTA_MICROS, CPU_PERIOD_MICROS)
"""The quota as a number of CPUs."""

CPU_WEIGHT = Column("cgroup2:cpu.weight", "", NANOSECONDS)
"""The v2 weight, as the kernel has it."""

MEMORY_USAGE = FirstOf(Column("cgroup1.memory:memory.usage_in_bytes", "", AMOUNT), Column("cgroup2:memory.current", "", AMOUNT), Computed(rules.total, Column("cgroup2:memory.stat", "anon", AMOUNT), Column("cgroup2:memory.stat", "file", AMOUNT)).for_root())
"""All that is charged, page cache included. v2's root has no such file, so there it is anonymous plus file memory."""

MEMORY_PEAK = FirstOf(Column("cgroup1.memory:memory.max_usage_in_bytes", "", AMOUNT), Column("cgroup2:memory.peak", "", AMOUNT))
"""The highest `USAGE` so far."""

WORKING_SET = Computed(rules.difference, MEMORY_USAGE, Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_inactive_file", AMOUNT), Column("cgroup2:memory.stat", "inactive_file", AMOUNT)), MEMORY_USAGE))
"""`USAGE` less `INACTIVE_FILE`: what cannot easily be reclaimed. Shared memory counts."""

ANONYMOUS_MEMORY = Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_rss", AMOUNT), Column("cgroup1.memory:memory.stat", "rss", AMOUNT), Column("cgroup2:memory.stat", "anon", AMOUNT)), MEMORY_USAGE)
"""Anonymous memory, which v1 calls RSS."""

MEMORY_CACHE = Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_cache", AMOUNT), Column("cgroup1.memory:memory.stat", "cache", AMOUNT), Column("cgroup2:memory.stat", "file", AMOUNT)), MEMORY_USAGE)
"""Page cache, shared memory included."""

MEMORY_MAPPED_FILE = Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_mapped_file", AMOUNT), Column("cgroup1.memory:memory.stat", "mapped_file", AMOUNT), Column("cgroup2:memory.stat", "file_mapped", AMOUNT)), MEMORY_USAGE)
"""Page cache that a process has mapped."""

MEMORY_ACTIVE_FILE = Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_active_file", AMOUNT), Column("cgroup2:memory.stat", "active_file", AMOUNT)), MEMORY_USAGE)
"""Page cache used of late."""

INACTIVE_FILE = Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_inactive_file", AMOUNT), Column("cgroup2:memory.stat", "inactive_file", AMOUNT)), MEMORY_USAGE)
"""Page cache not used of late, which is reclaimed first."""

MEMORY_DIRTY = Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_dirty", AMOUNT), Column("cgroup2:memory.stat", "file_dirty", AMOUNT)), MEMORY_USAGE)
"""Page cache that has been changed and not yet written."""

MEMORY_WRITEBACK = Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_writeback", AMOUNT), Column("cgroup2:memory.stat", "file_writeback", AMOUNT)), MEMORY_USAGE)
"""Page cache that is being written."""

MEMORY_UNEVICTABLE = Computed(rules.part_of_usage, FirstOf(Column("cgroup1.memory:memory.stat", "total_unevictable", AMOUNT), Column("cgroup2:memory.stat", "unevictable", AMOUNT)), MEMORY_USAGE)
"""Memory that can never be reclaimed, such as locked pages."""

MEMORY_SWAP = FirstOf(Column("cgroup1.memory:memory.stat", "total_swap", AMOUNT), Column("cgroup1.memory:memory.stat", "swap", AMOUNT), Column("cgroup2:memory.swap.current", "", AMOUNT), Computed(rules.difference, MACHINE_SWAP, Computed(rules.part_of_swap, Column("machine:meminfo", "SwapFree", AMOUNT).per(0.0009765625), MACHINE_SWAP)).for_root())
"""Swap in use."""

MEMORY_KERNEL = Computed(rules.kernel_memory, FirstOf(Column("cgroup1.memory:memory.kmem.usage_in_bytes", "", AMOUNT), Column("cgroup2:memory.stat", "kernel", AMOUNT)), MEMORY_USAGE, FirstOf(Column("cgroup1.memory:memory.usage_in_bytes", "", AMOUNT), Column("cgroup2:memory.current", "", AMOUNT), Computed(rules.total, Column("cgroup2:memory.stat", "anon", AMOUNT), Column("cgroup2:memory.stat", "file", AMOUNT)).for_root()).for_root())
"""The kernel's own memory. v2 has one figure for it from Linux 5.18."""

MEMORY_LIMIT = FirstOf(Column("cgroup1.memory:memory.limit_in_bytes", "", AMOUNT), Column("cgroup2:memory.max", "", AMOUNT))
"""The hard limit."""

MEMORY_LIMIT_OR_RAM = Computed(rules.limit_or_ram, MEMORY_LIMIT, MACHINE_MEMORY)
"""The hard limit, or the machine's RAM where there is none."""

MEMORY_RESERVATION = FirstOf(Column("cgroup1.memory:memory.soft_limit_in_bytes", "", AMOUNT), Computed(rules.reservation, Column("cgroup2:memory.min", "", AMOUNT), Column("cgroup2:memory.low", "", AMOUNT)))
"""What is reclaimed last: v1's soft limit, or the larger of v2's `memory.min` and `memory.low`. Where none is set, v1 says unlimited and v2 says zero."""

MEMORY_LIMIT_HITS = FirstOf(Column("cgroup1.memory:memory.failcnt", "", AMOUNT), Column("cgroup2:memory.events", "max", AMOUNT))
"""How many times usage reached the hard limit."""

OOM_KILLS = FirstOf(Column("cgroup1.memory:memory.oom_control", "oom_kill", AMOUNT), Column("cgroup2:memory.events", "oom_kill", AMOUNT))
"""How many processes the OOM killer has killed. v1 leaves out the cgroups beneath."""

MEMORY_OOM_GROUP_KILLS = Column("cgroup2:memory.events", "oom_group_kill", AMOUNT)
"""How many times the OOM killer has killed a whole cgroup, here or beneath. It needs v2 and Linux 5.17."""

MEMORY_OOM_GROUP = Column("cgroup2:memory.oom.group", "", AMOUNT)
"""1 if the OOM killer takes all of the cgroup's processes at once, as Kubernetes asks for on v2."""

OOM_EVENTS = Computed(rules.oom_events, OOM_KILLS, MEMORY_OOM_GROUP_KILLS, MEMORY_OOM_GROUP, Column("cgroup2:memory.events", "oom", AMOUNT))
"""How many times the OOM killer has struck. Unlike in `OOM_KILLS`, a whole cgroup's kill counts once. Where there have been such kills, those of single processes are left out: the kernel does not count them apart."""

PRESSURE_CPU_SOME = Column("cgroup2:cpu.pressure", "total", NANOSECONDS, "some").per(1000000.0)
"""Time in which some of the workload's tasks waited for a CPU."""

PRESSURE_CPU_FULL = Column("cgroup2:cpu.pressure", "total", NANOSECONDS, "full").per(1000000.0)
"""Time in which all of them did."""

PRESSURE_MEMORY_SOME = Column("cgroup2:memory.pressure", "total", AMOUNT, "some").per(1000000.0)
"""Time in which some of its tasks waited for memory."""

PRESSURE_MEMORY_FULL = Column("cgroup2:memory.pressure", "total", AMOUNT, "full").per(1000000.0)
"""Time in which all of them did."""

PRESSURE_IO_SOME = Column("cgroup2:io.pressure", "total", AMOUNT, "some").per(1000000.0)
"""Time in which some of its tasks waited for I/O."""

PRESSURE_IO_FULL = Column("cgroup2:io.pressure", "total", AMOUNT, "full").per(1000000.0)
"""Time in which all of them did."""

TASKS_PROCESSES = FirstOf(Column("cgroup:subtree", "processes", AMOUNT), Column("cgroup2:cgroup.procs", "#count", AMOUNT), Column("cgroup1.cpu:cgroup.procs", "#count", AMOUNT))
"""Processes in the cgroup itself. A container also has those of its subgroups, where crun and systemd keep them."""

THREADS = FirstOf(Column("cgroup1.pids:pids.current", "", AMOUNT), Column("cgroup2:pids.current", "", AMOUNT))
"""Threads in the cgroup and those beneath. It needs the `pids` controller."""

TASKS_THREAD_LIMIT = FirstOf(Column("cgroup1.pids:pids.max", "", AMOUNT), Column("cgroup2:pids.max", "", AMOUNT))
"""The limit on `THREADS`."""

GPU_UTILIZATION = Column("gpu:devices", "utilization_percent", ANY).per(100.0)
"""The share of time in which the card was busy, from 0 to 1."""

GPU_MEMORY_USED = Column("gpu:devices", "memory_used_bytes", ANY)
"""Its memory in use, in bytes."""

GPU_MEMORY_TOTAL = Column("gpu:devices", "memory_total_bytes", ANY)
"""All its memory, in bytes."""

GPU_POWER = Column("gpu:devices", "power_milliwatts", ANY).per(1000.0)
"""Its power draw, in watts."""

PROCESS_TREE_USER_SECONDS = Column("process:tree", "user_usec", ANY).per(1000000.0)
"""CPU time used in user mode, in seconds."""

PROCESS_TREE_SYSTEM_SECONDS = Column("process:tree", "system_usec", ANY).per(1000000.0)
"""CPU time used in the kernel, in seconds."""

PROCESS_TREE_ANONYMOUS = Column("process:tree", "anon_bytes", ANY)
"""Anonymous memory of the live processes, in bytes. A page that several share counts for each."""

PROCESS_TREE_LARGEST_RSS = Column("process:tree", "largest_rss_bytes", ANY)
"""The highest RSS that any one ended process reached, in bytes. Mapped files count."""

PROCESS_TREE_MAJOR_FAULTS = Column("process:tree", "major_faults", ANY)
"""Page faults that needed I/O."""

PROCESS_TREE_READ_BYTES = Column("process:tree", "read_bytes", ANY)
"""Bytes read from storage."""

PROCESS_TREE_WRITTEN_BYTES = Column("process:tree", "write_bytes", ANY)
"""Bytes written to storage, or to the page cache on their way there."""

"""Figures that mean the same on every cgroup version, for `Setup.measure`.

They need the tables `cgroup*` and `machine:*`. Sizes are in bytes, and a limit that is not set is None.
So is a figure that cannot be true: one that is negative, has wrapped, or is clearly above its whole.
"""

from collections.abc import Callable

from .plugin import Setup
from .snapshot import Measure, Reading, Row, State, Workload

Quantity = Callable[[Setup], Measure[float]]

_MAX_AMOUNT = 2**62
# Summed over many CPUs, they can pass _MAX_AMOUNT within a year.
_MAX_NANOSECONDS = 2**64 - 2**53
# The kernel's counts of memory move in batches of up to 64 pages.
_BATCH_BYTES = 64 * 4096


def _either(v1: tuple[str, str, float], v2: tuple[str, str, float]) -> Quantity:
    """Each is a table, a key and a divisor."""
    limit = _MAX_NANOSECONDS if ":cpu" in v1[0] else _MAX_AMOUNT

    def subscribe(setup: Setup) -> Measure[float]:
        first, second = setup.number(*v1[:2]), setup.number(*v2[:2])

        def read(workload: int, key: str) -> float | None:
            # One that failed is not passed over, since a change of source would show as growth.
            if first._state(workload, key) in (State.ABSENT, State.SHARED):
                value, divisor = second._read(workload, key), v2[2]
            else:
                value, divisor = first._read(workload, key), v1[2]
            return value / divisor if value is not None and 0 <= value < limit else None

        return Measure(read)

    return subscribe


def _part_of_usage(v1_key: str, v2_key: str) -> Quantity:
    """A key of `memory.stat`. It is not read at the same moment as the usage, so it may be a little above."""
    quantity = _either(
        ("cgroup1.memory:memory.stat", v1_key, 1), ("cgroup2:memory.stat", v2_key, 1)
    )

    def subscribe(setup: Setup) -> Measure[float]:
        stat = quantity(setup)
        usage = MEMORY_USAGE(setup)

        def read(workload: int, key: str) -> float | None:
            part = stat._read(workload, key)
            whole = usage._read(workload, key)
            if part is None or whole is None:
                return part
            return part if part <= whole + whole / 8 + _BATCH_BYTES else None

        return Measure(read)

    return subscribe


CPU_SECONDS = _either(
    ("cgroup1.cpuacct:cpuacct.usage", "", 1e9), ("cgroup2:cpu.stat", "usage_usec", 1e6)
)
CPU_THROTTLED_SECONDS = _either(
    ("cgroup1.cpu:cpu.stat", "throttled_time", 1e9),
    ("cgroup2:cpu.stat", "throttled_usec", 1e6),
)
MEMORY_USAGE = _either(
    ("cgroup1.memory:memory.usage_in_bytes", "", 1), ("cgroup2:memory.current", "", 1)
)
"""All that is charged, page cache included. The root of v2 has none."""
ANONYMOUS_MEMORY = _part_of_usage("total_rss", "anon")
INACTIVE_FILE = _part_of_usage("total_inactive_file", "inactive_file")
_LIMIT_FILES = ("cgroup1.memory:memory.limit_in_bytes", "cgroup2:memory.max")
MEMORY_LIMIT = _either((_LIMIT_FILES[0], "", 1), (_LIMIT_FILES[1], "", 1))
OOM_KILLS = _either(
    ("cgroup1.memory:memory.oom_control", "oom_kill", 1),
    ("cgroup2:memory.events", "oom_kill", 1),
)
"""Processes killed. `OOM_EVENTS` counts the kill of a whole cgroup once."""
THREADS = _either(("cgroup1.pids:pids.current", "", 1), ("cgroup2:pids.current", "", 1))


def _working_set(setup: Setup) -> Measure[float]:
    usage, inactive = MEMORY_USAGE(setup), INACTIVE_FILE(setup)

    def read(workload: int, key: str) -> float | None:
        whole, part = usage._read(workload, key), inactive._read(workload, key)
        return None if whole is None or part is None else max(whole - part, 0.0)

    return Measure(read)


def _limit_or_ram(setup: Setup) -> Measure[float]:
    limit, files = MEMORY_LIMIT(setup), [setup.number(file) for file in _LIMIT_FILES]
    ram = setup.number("machine:meminfo", "MemTotal")

    def read(workload: int, key: str) -> float | None:
        if all(file._state(workload, key) != State.UNLIMITED for file in files):
            return limit._read(workload, key)
        kibibytes = ram._read(0, "")
        return None if kibibytes is None else kibibytes * 1024

    return Measure(read)


def _oom_events(setup: Setup) -> Measure[float]:
    all_kills = OOM_KILLS(setup)
    group_kills = setup.number("cgroup2:memory.events", "oom_group_kill")
    alarms = setup.number("cgroup2:memory.events", "oom")
    is_group = setup.number("cgroup2:memory.oom.group")

    def read(workload: int, key: str) -> float | None:
        kills = all_kills._read(workload, key)
        groups = group_kills._read(workload, key)
        if kills is None:
            return None
        if groups:
            return groups
        if is_group._read(workload, key) != 1:
            return kills
        # Before Linux 5.17, the kernel counts only the times that memory ran out.
        estimate = alarms._read(workload, key) if groups is None else None
        return min(estimate or 1.0, kills)

    return Measure(read)


def _io_bytes(v1_key: str, v2_key: str) -> Quantity:
    def subscribe(setup: Setup) -> Measure[float]:
        v1 = "cgroup1.blkio:blkio.throttle.io_service_bytes"
        tables = {"cgroup2:io.stat": v2_key, f"{v1}_recursive": v1_key, v1: v1_key}
        files = [
            (setup.number(table, "#lines"), setup.number(table, key))
            for table, key in tables.items()
        ]
        covered_by = setup.text("machine:disks", "covered_by")

        def read(workload: int, key: str) -> float | None:
            for lines, moved in files:
                state = lines._state(workload, key)
                if state == State.PRESENT:
                    return _sum_once(Workload(workload, {}), moved, covered_by)
                if state == State.FAILED:
                    break
            return None

        return Measure(read)

    return subscribe


def _sum_once(
    workload: Workload, moved: Reading[float], covered_by: Reading[str]
) -> float | None:
    """Leaves out each device whose I/O another device that the workload used counts too."""
    total = 0.0
    for device in workload.rows(moved):
        covering = (Row(0, device.key).get(covered_by) or "").split()
        if any(workload.row(numbers).get(moved) for numbers in covering):
            continue
        count = device.get(moved)
        if count is None or not 0 <= count < _MAX_AMOUNT:
            return None
        total += count
    return total


OOM_EVENTS: Quantity = _oom_events
"""Times that the OOM killer struck. Where it has killed whole cgroups, only those count."""
IO_READ_BYTES = _io_bytes("Read", "rbytes")
"""Bytes read from all devices. What passes through a stack, as under LVM, counts once."""
IO_WRITTEN_BYTES = _io_bytes("Write", "wbytes")
"""Bytes written to all devices, counted in the same way."""
WORKING_SET: Quantity = _working_set
"""Usage less the inactive page cache: what cannot easily be reclaimed."""
MEMORY_LIMIT_OR_RAM: Quantity = _limit_or_ram
"""The hard limit, or the machine's RAM where there is none."""

"""Figures that mean the same on every cgroup version, for `Setup.measure`.

They need the tables `cgroup*` and `machine:*`. Sizes are in bytes, and a limit that is not set is None.
"""

from collections.abc import Callable

from .plugin import Setup
from .snapshot import Measure, State

Quantity = Callable[[Setup], Measure[float]]


def _either(v1: tuple[str, str, float], v2: tuple[str, str, float]) -> Quantity:
    """Each is a table, a key and a divisor."""

    def subscribe(setup: Setup) -> Measure[float]:
        first, second = setup.number(*v1[:2]), setup.number(*v2[:2])

        def read(workload: int, key: str) -> float | None:
            # One that failed is not passed over, since a change of source would show as growth.
            if first._state(workload, key) in (State.ABSENT, State.SHARED):
                value, divisor = second._read(workload, key), v2[2]
            else:
                value, divisor = first._read(workload, key), v1[2]
            return None if value is None else value / divisor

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
ANONYMOUS_MEMORY = _either(
    ("cgroup1.memory:memory.stat", "total_rss", 1), ("cgroup2:memory.stat", "anon", 1)
)
INACTIVE_FILE = _either(
    ("cgroup1.memory:memory.stat", "total_inactive_file", 1),
    ("cgroup2:memory.stat", "inactive_file", 1),
)
_LIMIT_FILES = ("cgroup1.memory:memory.limit_in_bytes", "cgroup2:memory.max")
MEMORY_LIMIT = _either((_LIMIT_FILES[0], "", 1), (_LIMIT_FILES[1], "", 1))
OOM_KILLS = _either(
    ("cgroup1.memory:memory.oom_control", "oom_kill", 1),
    ("cgroup2:memory.events", "oom_kill", 1),
)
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


WORKING_SET: Quantity = _working_set
"""Usage less the inactive page cache: what cannot easily be reclaimed."""
MEMORY_LIMIT_OR_RAM: Quantity = _limit_or_ram
"""The hard limit, or the machine's RAM where there is none."""

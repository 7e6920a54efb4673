"""Testing a plugin with plain Python, on a made-up machine."""

import json
from collections.abc import Callable
from enum import Enum
from itertools import accumulate
from types import SimpleNamespace as Record
from typing import Any

from . import _host
from .plugin import Plugin, Response, Running, Settings
from .snapshot import State

Given = float | str | State

# The label keys that the host gives with no grant. A final * matches any ending.
_IDENTITY_LABELS = (
    "team",
    "owner",
    "app",
    "project",
    "com.docker.compose.*",
    "org.opencontainers.image.*",
    "app.kubernetes.io/*",
    "k8s-app",
    "io.kubernetes.container.name",
    "io.kubernetes.docker.type",
    "io.kubernetes.pod.name",
    "io.kubernetes.pod.namespace",
    "io.kubernetes.pod.uid",
    "io.kubernetes.sandbox.id",
    "io.cri-containerd.kind",
    "PAI_CURRENT_TASK_ROLE_NAME",
    "PAI_HOSTNAME",
    "PAI_JOB_NAME",
    "PAI_TASK_INDEX",
    "PAI_USER_NAME",
    "PAI_VIRTUAL_CLUSTER",
    "GPU_ID",
)


class MadeUp:
    """A made-up workload. What is set stays until it is set again."""

    def __init__(self, number: int, attributes: dict[str, str]) -> None:
        self.id, self.attributes, self.has_ended = number, attributes, False
        self.tables: dict[str, dict[str, dict[str, Given]]] = {}

    def set(self, table: str, key: str, value: Given, row: str = "") -> "MadeUp":
        """Sets any reading, to a value or to a `State` such as `UNLIMITED`."""
        self.tables.setdefault(table, {}).setdefault(row, {})[key] = value
        return self

    def label(self, key: str, value: str) -> "MadeUp":
        """The plugin sees it only if it is an identity label such as `team`, or is granted."""
        self.attributes[f"label.{key}"] = value
        return self

    def cpu_seconds(self, seconds: float) -> "MadeUp":
        return self.set("cgroup2:cpu.stat", "usage_usec", round(seconds * 1e6))

    def memory(self, size: float) -> "MadeUp":
        """Sets its usage and its working set."""
        self.set("cgroup2:memory.stat", "inactive_file", 0)
        return self.set("cgroup2:memory.current", "", size)

    def memory_limit(self, size: Given) -> "MadeUp":
        return self.set("cgroup2:memory.max", "", size)

    def end(self) -> None:
        """The next collection shows it once more, with these readings."""
        self.has_ended = True


class Collected:
    """One collection's series and lines."""

    def __init__(self) -> None:
        self.series: list[tuple[str, dict[str, str], list[float]]] = []
        self.lines: list[str] = []

    def get(self, family: str, /, **labels: str) -> float | None:
        """The value of the one series that has these labels, among others."""
        found = [
            values[0]
            for name, own, values in self.series
            if name == family and labels.items() <= own.items()
        ]
        if len(found) > 1:
            raise LookupError(f"several series of {family} have {labels}")
        return found[0] if found else None

    def count(self, family: str) -> int:
        return sum(name == family for name, _, _ in self.series)


def _texts(each: list[str]) -> Record:
    encoded = [text.encode() for text in each]
    return Record(bytes=b"".join(encoded), ends=list(accumulate(map(len, encoded))))


def _matches(pattern: str, key: str) -> bool:
    return key.startswith(pattern[:-1]) if pattern.endswith("*") else key == pattern


def _place(items: list[Any], item: object) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)


class _Host:
    """The imports of `plugin.wit`, for one instance."""

    Level = Enum("Level", "ERROR WARN INFO DEBUG")

    def __init__(self, workloads: list[MadeUp], saved: bytes | None) -> None:
        self.workloads, self.saved, self.collected = workloads, saved, Collected()
        self.nanos = 0
        self.tables: list[str] = []
        self.columns: list[tuple[str, str]] = []
        self.families: list[str] = []
        self.slots: dict[int, dict[str, str]] = {}
        self.told: dict[int, dict[str, str]] = {}
        self.labels: list[str] = []

    def subscribe(self, table: str, key: str) -> tuple[int, int]:
        return _place(self.tables, table), _place(self.columns, (table, key))

    def ignore(self, *_: object) -> None:
        pass

    subscribe_attributes = request = ignore

    def shown(self, workload: MadeUp) -> dict[str, str]:
        return {
            name: value
            for name, value in workload.attributes.items()
            if not name.startswith("label.")
            or any(_matches(f"label.{pattern}", name) for pattern in self.labels)
        }

    def workload_changes(self) -> Record:
        before = self.told
        self.told = {one.id: self.shown(one) for one in self.workloads[1:]}
        return Record(
            added=[number for number in self.told if number not in before],
            changed=[n for n, now in self.told.items() if before.get(n, now) != now],
            ended=[one.id for one in self.workloads if one.has_ended],
        )

    def attributes(self, workload: int) -> list[tuple[str, str]]:
        return list(self.told[workload].items())

    def rows(self, table: str) -> list[tuple[int, str, dict[str, Given]]]:
        return [
            (one.id, key, cells)
            for one in self.workloads
            for key, cells in one.tables.get(table, {}).items()
        ]

    def read_rows(self, table: int) -> Record:
        rows = self.rows(self.tables[table])
        return Record(
            read_at_nanos=self.nanos,
            workloads=[row[0] for row in rows],
            keys=_texts([row[1] for row in rows]),
        )

    def read(self, column: int, kind: Callable[[Any], Any]) -> tuple[list[Any], bytes]:
        table, key = self.columns[column]
        cells = [row[2].get(key, State.ABSENT) for row in self.rows(table)]
        return (
            [kind(0 if isinstance(cell, State) else cell) for cell in cells],
            bytes(cell.value if isinstance(cell, State) else 1 for cell in cells),
        )

    def read_f64(self, column: int) -> tuple[list[float], bytes]:
        return self.read(column, float)

    def read_u64(self, column: int) -> tuple[list[int], bytes]:
        return self.read(column, int)

    def read_text(self, column: int) -> tuple[Record, bytes]:
        values, statuses = self.read(column, str)
        return _texts(values), statuses

    def declare(self, name: str, *_: object) -> int:
        return _place(self.families, name)

    declare_counter = declare_gauge = declare_histogram = declare

    def define_labels(self, slot: int, labels: list[tuple[str, str]]) -> None:
        self.slots[slot] = {name: value for name, value in labels if value}

    def emit(self, family: int, slots: list[int], values: list[float]) -> None:
        width, name = len(values) // len(slots), self.families[family]
        for index, slot in enumerate(slots):
            if (name, self.slots[slot]) in [one[:2] for one in self.collected.series]:
                raise ValueError(f"{name}: duplicate series {self.slots[slot]}")
            own = values[index * width : (index + 1) * width]
            self.collected.series.append((name, self.slots[slot], own))

    def emit_line(self, _: str, line: str) -> None:
        self.collected.lines.append(line)

    def log(self, level: Enum, message: str) -> None:
        print(f"{level.name}: {message}")

    def load(self) -> bytes | None:
        return self.saved

    def save(self, blob: bytes) -> None:
        self.saved = blob


class Harness:
    """A plugin, and the machine that it reads. It does not read `plugin.toml`: give every setting."""

    def __init__(self, plugin: type[Plugin], settings: Settings | None = None) -> None:
        self.machine = MadeUp(0, {}).set("machine:meminfo", "MemTotal", 16 << 20)
        self._plugin, self._settings = plugin, json.dumps(settings or {})
        self._host = _Host([self.machine], None)
        self._made = self._nanos = 0
        self._labels: list[str] = list(_IDENTITY_LABELS)
        self.restart()

    def grant_labels(self, pattern: str) -> None:
        """Grants the labels whose keys match, as `grants.labels` does in a config file."""
        self._labels.append(pattern)

    def cgroup(self, path: str) -> MadeUp:
        """The cgroup at this path, which is made if there is none."""
        for known in self._host.workloads:
            if known.attributes.get("path") == path and not known.has_ended:
                return known
        self._made += 1
        made = MadeUp(self._made, {"path": path, "kind": "cgroup"})
        self._host.workloads.append(made)
        return made

    def container(self, name: str) -> MadeUp:
        """The Docker container with this name, which is made if there is none."""
        identity = name.encode().hex().ljust(64, "0")
        made = self.cgroup(f"/docker/{identity}")
        made.attributes.update(
            {"kind": "container", "container.id": identity, "container.name": name}
        )
        return made

    def collect(self, after_seconds: float = 10) -> Collected:
        """Collects, both for a request and for the timer."""
        self._nanos += round(after_seconds * 1e9)
        host = self._connect()
        host.nanos, host.collected = self._nanos, Collected()
        self._running.collect(
            Record(reasons=3, unix_nanos=self._nanos, monotonic_nanos=self._nanos)
        )
        host.workloads[:] = [one for one in host.workloads if not one.has_ended]
        return host.collected

    def respond(self, target: str) -> Response:
        """The answer to a GET of a path, which may have a query."""
        self._connect()
        path, _, query = target.partition("?")
        return self._running.respond(path, query)

    def restart(self) -> None:
        """The plugin starts again, with only its saved state."""
        self._host = _Host(self._host.workloads, self._host.saved)
        self._connect()
        self._running = Running(self._plugin, self._settings)

    def _connect(self) -> _Host:
        self._host.labels = self._labels
        _host.readings = _host.metrics = _host.logging = _host.state = self._host
        return self._host

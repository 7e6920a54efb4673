"""One collection: workloads, and their readings."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, Generic, TypeVar

from . import _host, _lookups
from .output import Labels

T = TypeVar("T")


class State(Enum):
    """Absent, unlimited and zero are three different things."""

    ABSENT = 0
    PRESENT = 1
    UNLIMITED = 2
    FAILED = 3
    SHARED = 0x21
    """The figure is that of a cgroup which holds other workloads too."""


_STATES = {state.value: state for state in State}
# A shared file that cannot be read has failed like any other.
_STATES[0x23] = State.FAILED
_STATE_BITS = 0x2F
_FINAL = 0x40
_SCHEDULERS = [
    ("namespace", "pod.namespace"),
    ("pod", "pod.name"),
    ("container", "pod.container"),
    ("hpc_job", "job.id"),
    ("hpc_user", "job.user"),
]


@dataclass(frozen=True)
class Exit:
    """How a container's first process ended, as its runtime tells it."""

    code: int | None
    """After a signal it is 128 plus the signal's number, as in a shell."""
    signal: int | None
    reason: str
    """`completed`, `error`, `signal` or `oom`. A later host may know more."""


def _strings(texts: Any) -> list[str]:
    return [
        texts.bytes[start:end].decode()
        for start, end in zip([0, *texts.ends], texts.ends)
    ]


class _Table:
    def __init__(self, number: int, name: str) -> None:
        self.number, self.name = number, name
        self.read_at = 0.0
        # By workload, and then by sub-key.
        self.rows: dict[int, dict[str, int]] = {}

    def update(self) -> None:
        rows = _host.readings.read_rows(self.number)
        self.read_at, self.rows = rows.read_at_nanos / 1e9, {}
        keys = _strings(rows.keys) if rows.keys.bytes else [""] * len(rows.workloads)
        for index, (workload, key) in enumerate(zip(rows.workloads, keys)):
            self.rows.setdefault(workload, {})[key] = index


class Measure(Generic[T]):
    """Anything that can be read from a workload: a `Reading`, or a figure worked out from some."""

    def __init__(
        self,
        read: Callable[[int, str], T | None],
        state: Callable[[int, str], State] | None = None,
        is_final: Callable[[int, str], bool] = lambda _workload, _key: False,
    ) -> None:
        def present_or_absent(workload: int, key: str) -> State:
            return State.ABSENT if read(workload, key) is None else State.PRESENT

        self._read, self._state, self._is_final = (
            read,
            state or present_or_absent,
            is_final,
        )


class Reading(Measure[T]):
    """One subscribed column, from `Setup`."""

    def __init__(self, table: _Table, column: int, kind: str, key: str) -> None:
        super().__init__(self._present, self._state_of, self._has_final)
        self._key = key
        self._table, self._column, self._kind = table, column, kind
        self._values: list[Any] = []
        self._statuses = b""

    @property
    def read_time(self) -> float:
        """When its table was read, in seconds on a clock that never steps. For rates."""
        return self._table.read_at

    def _update(self) -> None:
        if self._table.rows:
            read = getattr(_host.readings, f"read_{self._kind}")
            values, self._statuses = read(self._column)
            self._values = _strings(values) if self._kind == "text" else values

    def _index(self, workload: int, key: str) -> int | None:
        rows = self._table.rows.get(workload)
        index = rows.get(key) if rows else None
        if index is None and _lookups.is_on:
            place = "workload" if workload else "machine"
            _lookups.note(False, "reading", self._table.name, self._key, key, place)
        # A column that was subscribed to in this collection has no cells yet.
        return index if self._statuses else None

    def _figure(self, workload: int, key: str) -> T:
        value: T = self._values[self._table.rows[workload][key]]
        return value

    def _present(self, workload: int, key: str) -> T | None:
        index = self._index(workload, key)
        if index is None or self._statuses[index] & _STATE_BITS != 1:
            return None
        value: T = self._values[index]
        return value

    def _state_of(self, workload: int, key: str) -> State:
        index = self._index(workload, key)
        status = 0 if index is None else self._statuses[index]
        return _STATES.get(status & _STATE_BITS, State.ABSENT)

    def _has_final(self, workload: int, key: str) -> bool:
        index = self._index(workload, key)
        has_figure = self._state(workload, key) in (State.PRESENT, State.UNLIMITED)
        return has_figure and index is not None and bool(self._statuses[index] & _FINAL)


class Row:
    """A workload's readings for one sub-key, such as a device."""

    def __init__(self, workload: int, key: str) -> None:
        self._workload, self.key = workload, key

    def get(self, measure: Measure[T]) -> T | None:
        """A figure, if it is present and the workload's own."""
        return measure._read(self._workload, self.key)

    def state(self, reading: Measure[Any]) -> State:
        """Why `get` gives None, if it does."""
        return reading._state(self._workload, self.key)

    def has_final(self, reading: Measure[Any]) -> bool:
        """Whether a reading was taken after the workload's last process had gone."""
        return reading._is_final(self._workload, self.key)


class Workload(Row):
    """A cgroup, with what the host knows of it. The same object stands for it for as long as it lives."""

    def __init__(
        self,
        number: int,
        attributes: dict[str, str],
        snapshot: "Snapshot | None" = None,
    ) -> None:
        super().__init__(number, "")
        self._snapshot = snapshot
        self.is_new = True
        """Whether the plugin sees it for the first time."""
        self.id = number
        """Never reused while the daemon runs. A restarted container has a new one."""
        self.attributes = attributes
        """Such as `path`, `container.name` and `label.team`."""
        self.data: dict[str, Any] = {}
        """Yours, for earlier samples and the like. It goes when the workload does."""
        self.ended_at: float | None = None
        """When its last process went, or else when it was found gone, in Unix seconds."""

    @property
    def path(self) -> str:
        """Its cgroup path, which is empty for a bare process tree."""
        return self.attributes.get("path", "")

    @property
    def name(self) -> str | None:
        """A job's or a container's name."""
        return self.attributes.get("job.name") or self.attributes.get("container.name")

    @property
    def is_root(self) -> bool:
        """Whether it is the cgroup `/`, which holds all the others."""
        return self.path == "/"

    @property
    def parent(self) -> "Workload | None":
        """The workload whose cgroup holds this one."""
        return self._linked("parent")

    @property
    def children(self) -> list["Workload"]:
        """The live workloads directly beneath it."""
        return self._snapshot._children_of(self.id) if self._snapshot else []

    @property
    def network_owner(self) -> "Workload | None":
        """The workload that has the interfaces of its network namespace, which may be itself."""
        return self._linked("network.owner")

    @property
    def is_on_host_network(self) -> bool:
        return self.attributes.get("network.host") == "true"

    @property
    def watch(self) -> str | None:
        """`started`, `new` or `existing` for the one workload of a `gaugelet run`, and otherwise None."""
        return self.attributes.get("watch")

    @property
    def oom_kills(self) -> int | None:
        """For one of `Snapshot.oom_events`: how many kills its container or cgroup has had."""
        text = self.attributes.get("oom.kills")
        return None if text is None else int(text)

    def label(self, key: str) -> str | None:
        """A container label, such as `team`."""
        value = self.attributes.get(f"label.{key}")
        if _lookups.is_on:
            _lookups.note(value is not None, "attribute", f"label.{key}")
        return value

    def _linked(self, attribute: str) -> "Workload | None":
        number = self.attributes.get(attribute)
        return (
            self._snapshot.workload(int(number)) if number and self._snapshot else None
        )

    @property
    def uid(self) -> str | None:
        """Unlike `id`, it stays the same when the daemon restarts, so it is the key for saved state."""
        return self.attributes.get("uid")

    @property
    def started_at(self) -> float | None:
        """When it began, in Unix seconds. None if the host does not know."""
        text = self.attributes.get("started_at")
        return None if text is None else float(text)

    @property
    def is_final(self) -> bool:
        """Whether it has ended, and its cgroup's files were all read after its last process had gone."""
        return self.attributes.get("final") == "true"

    @property
    def exit(self) -> Exit | None:
        """How it ended. None while it lives, and if no runtime has said."""
        known = self.attributes
        if self.ended_at is None or "exit.reason" not in known:
            return None
        code, signal = (
            int(known[name]) if name in known else None
            for name in ("exit.code", "exit.signal")
        )
        return Exit(code, signal, known["exit.reason"])

    @property
    def container_id(self) -> str | None:
        """None unless it is a container."""
        return self.attributes.get("container.id")

    @cached_property
    def labels(self) -> Labels:
        """The usual labels: `id` (the cgroup path), `name`, `image` and the scheduler's."""
        known = self.attributes
        return {
            "id": known.get("path", ""),
            "name": known.get("job.name") or known.get("container.name", ""),
            "image": known.get("container.image", ""),
        } | {label: known[name] for label, name in _SCHEDULERS if name in known}

    def row(self, key: str) -> Row:
        """Its readings for one sub-key, such as `some` in a pressure file."""
        return Row(self.id, key)

    def rows(self, reading: Reading[Any]) -> list[Row]:
        """Its rows in a reading's table: one for each device or interface."""
        keys = reading._table.rows.get(self.id, ())
        return [Row(self.id, key) for key in keys if key]

    def request(self, reading: Reading[Any]) -> None:
        """Asks for its log's `tail` or its row in `network:traffic`, for a later collection."""
        _host.readings.request(reading._table.number, [self.id])


class Snapshot:
    """What the host read in one collection."""

    def __init__(self) -> None:
        self.machine = Workload(0, {})
        """Where the readings that belong to no workload are."""
        self.workloads: list[Workload] = []
        """The live ones."""
        self.ended: list[Workload] = []
        """Those that have ended, with their last readings. Each comes until a collection succeeds."""
        self.oom_events: list[Workload] = []
        """OOM kills, in the same way. Each has its victim's labels, and the attribute `oom.kills`."""
        self.unix_time = 0.0
        self.monotonic_time = 0.0
        """Seconds on a clock that never steps."""
        self.is_for_request = False
        self.is_for_timer = False
        self.is_for_sample = False
        self.is_for_ending = False
        """If it is for nothing else, the live workloads may have their earlier readings."""
        self.is_last = False
        """Whether the daemon is about to stop."""
        self._known: dict[int, Workload] = {}
        self._root_id: int | None = None
        # By the parent's number. It is made when a collection first needs it.
        self._children: dict[str, list[Workload]] | None = None
        self._tables: dict[int, _Table] = {}
        self._readings: dict[tuple[int, str], Reading[Any]] = {}

    def containers(self) -> list[Workload]:
        """The live containers."""
        return [one for one in self.workloads if one.container_id is not None]

    def workload(self, number: int) -> Workload | None:
        """A live or just ended workload, by its `id`."""
        ended = (one for one in self.ended if one.id == number)
        return self._known.get(number) or next(ended, None)

    def has_failed_readings(self) -> bool:
        """Whether any subscribed cell was unreadable or malformed."""
        read = (one for one in self._readings.values() if one._table.rows)
        return any(
            status & 0x0F == State.FAILED.value
            for one in read
            for status in one._statuses
        )

    def _children_of(self, number: int) -> list[Workload]:
        if self._children is None:
            self._children = {}
            for one in self.workloads:
                self._children.setdefault(one.attributes.get("parent", ""), []).append(
                    one
                )
        return self._children.get(str(number), [])

    def _subscribe(self, table: str, key: str, kind: str) -> Reading[Any]:
        number, column = _host.readings.subscribe(table, key)
        rows = self._tables.setdefault(number, _Table(number, table))
        return self._readings.setdefault(
            (column, kind), Reading(rows, column, kind, key)
        )

    def _update(self, collection: Any) -> None:
        self.unix_time = collection.unix_nanos / 1e9
        self.monotonic_time = collection.monotonic_nanos / 1e9
        self.is_for_request = bool(collection.reasons & 1)
        self.is_for_timer = bool(collection.reasons & 2)
        self.is_for_sample = bool(collection.reasons & 4)
        self.is_for_ending = bool(collection.reasons & 8)
        self.is_last = bool(collection.reasons & 16)
        _lookups.is_on = bool(collection.reasons & 32)
        as_attributes = _lookups.Attributes if _lookups.is_on else dict
        self._children = None
        for workload in self.workloads:
            workload.is_new = False
        changes = _host.readings.workload_changes()
        # One that comes again after a failed collection keeps its data.
        just_ended = {one.id: one for one in self.ended + self.oom_events}
        for number in changes.added + changes.changed:
            new = just_ended.get(number) or Workload(number, {}, self)
            workload = self._known.setdefault(number, new)
            workload.attributes = as_attributes(_host.readings.attributes(number))
            if workload.is_root:
                self._root_id = number
            workload.ended_at = None
            vars(workload).pop("labels", None)
        gone = [self._known.pop(number) for number in changes.ended]
        for workload, nanos in zip(gone, changes.ended_at_unix_nanos):
            workload.ended_at = nanos / 1_000_000_000
        self.ended = [one for one in gone if "oom.kills" not in one.attributes]
        self.oom_events = [one for one in gone if "oom.kills" in one.attributes]
        self.workloads = list(self._known.values())
        for table in self._tables.values():
            table.update()
        for reading in self._readings.values():
            reading._update()

"""The imports of `plugin.wit`, answered from a made-up machine by the real host's rules."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from itertools import accumulate, pairwise, product
from types import SimpleNamespace as Record
from typing import Any

from ._made_up import EMPTY_LOG, LOGS, Collected, Given, MadeUp
from ._manifest import Manifest, matches
from .snapshot import State

_ON_REQUEST = ("docker:logs", "network:traffic")
_STALE = 0x10
_SHARED = 0x20
_FINAL = 0x40
_MAX_HELP_BYTES = 2048
_MAX_BUCKETS = 256
_MAX_WORKLOAD_LABELS = 8
_MAX_WORKLOAD_LABEL_BYTES = 256
_LABEL_NAME = "(?!__)[a-zA-Z_][a-zA-Z0-9_]*"
_SUFFIXES = {"histogram": ["_bucket", "_sum", "_count"], "summary": ["_sum", "_count"]}


@dataclass
class _Family:
    name: str
    kind: str
    values_per_series: int = 1
    is_late: bool = False

    def names(self) -> list[str]:
        """Every name that the family takes up in a scrape."""
        suffixes = _SUFFIXES.get(self.kind, [])
        return [self.name + suffix for suffix in ["", *suffixes]]

    def check_series(self, labels: dict[str, str], values: list[float]) -> None:
        for label in labels:
            if not re.fullmatch(_LABEL_NAME, label):
                raise ValueError(f"{self.name}: `{label}` is not a valid label name")
        if self.kind == "counter" and (values[0] < 0 or math.isnan(values[0])):
            raise ValueError(f"{self.name}: a counter cannot be negative or NaN")
        if self.kind == "summary" and "quantile" in labels:
            raise ValueError(f"{self.name}: a summary cannot have the label `quantile`")
        if self.kind == "histogram":
            if "le" in labels:
                raise ValueError(f"{self.name}: a histogram cannot have the label `le`")
            if not all(count >= 0 and count.is_integer() for count in values[:-1]):
                raise ValueError(f"{self.name}: a count must be a whole number")


def _texts(each: list[str]) -> Record:
    encoded = [text.encode() for text in each]
    return Record(bytes=b"".join(encoded), ends=list(accumulate(map(len, encoded))))


def _index_adding(items: list[Any], item: object) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)


def _unsigned(text: str) -> int:
    if not 0 <= int(text) < 2**64:
        raise ValueError(f"{text} is out of range")
    return int(text)


def _cell(table: str, given: Given, parse: Callable[[str], Any]) -> tuple[Any, State]:
    if isinstance(given, State):
        return parse("0"), given
    if given == "max" and table.startswith("cgroup"):
        return parse("0"), State.UNLIMITED
    # The kernel writes a whole number with no fraction.
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    try:
        return parse(str(given)), State.PRESENT
    except ValueError:
        return parse("0"), State.FAILED


def _marks(workload: MadeUp, table: str) -> int:
    shared = _SHARED if table in workload.shared_tables else 0
    if not workload.has_ended:
        return shared
    is_final = workload.attributes.get("final") == "true" and table.startswith("cgroup")
    return _FINAL if is_final and not shared else _STALE | shared


class Host:
    """The host of one instance."""

    Level = Enum("Level", "ERROR WARN INFO DEBUG")

    def __init__(
        self, manifest: Manifest, workloads: list[MadeUp], saved: bytes | None
    ) -> None:
        self.manifest = manifest
        self.workloads = workloads
        self.saved = saved
        self.collected = Collected()
        self.nanos = 0
        self.tables: list[str] = []
        self.columns: list[tuple[str, str]] = []
        self.attribute_patterns: list[str] = []
        # Rows, as a table and a workload. Only those requested in an earlier collection have arrived.
        self.requested: set[tuple[str, int]] = set()
        self.arrived: set[tuple[str, int]] = set()
        self.families: list[_Family] = []
        self.prefixes: list[str] = []
        self.is_configured = False
        self.slots: dict[int, dict[str, str]] = {}
        self.label_names: list[str] = []
        self.labels: dict[tuple[int, str], str] = {}
        # For each fallback table, the tables that are preferred to it.
        self.fallbacks: dict[str, set[str]] = {}
        self.known: dict[int, dict[str, str]] = {}

    def begin_collection(self, nanos: int) -> None:
        self.nanos = nanos
        self.collected = Collected()
        self.arrived |= self.requested
        self.is_configured = True
        for workload, (table, key) in product(self.workloads, self.columns):
            workload._parse_files(table, key)

    def end_collection(self, has_succeeded: bool) -> None:
        for (number, label), value in self.labels.items():
            for key, name in self.known.get(number, {}).items():
                if key in ("path", "container.name"):
                    self.collected._labels[name, label] = value
        # The instance has forgotten what ended, so it is told anew if that comes again.
        for workload in self.workloads:
            if workload.has_ended:
                self.known.pop(workload.id, None)
        if has_succeeded:
            self.workloads[:] = [one for one in self.workloads if not one.has_ended]
            for workload in self.workloads:
                workload._clear_log()

    def subscribe(self, table: str, key: str) -> tuple[int, int]:
        self.manifest.check_table(table)
        column = _index_adding(self.columns, (table, key))
        return _index_adding(self.tables, table), column

    def mark_fallback(self, table: str, preferred: str) -> None:
        if table.startswith("cgroup") and {table, preferred} <= set(self.tables):
            self.fallbacks.setdefault(table, set()).add(preferred)

    def is_needed(self, table: str, workload: MadeUp) -> bool:
        return table not in self.fallbacks or any(
            other in self.fallbacks
            or other not in workload.tables
            or other in workload.shared_tables
            for other in self.fallbacks[table]
        )

    def subscribe_attributes(self, pattern: str) -> None:
        self.attribute_patterns.append(pattern)

    def request(self, table: int, workloads: list[int]) -> None:
        self.requested |= {(self.tables[table], workload) for workload in workloads}

    def shown(self, workload: MadeUp) -> dict[str, str]:
        return {
            name: value
            for name, value in workload.attributes.items()
            if self.manifest.shows(name, self.attribute_patterns)
        }

    def workload_changes(self) -> Record:
        before = self.known
        self.known = {one.id: self.shown(one) for one in self.workloads[1:]}
        ended = [one for one in self.workloads if one.has_ended]
        return Record(
            added=[number for number in self.known if number not in before],
            changed=[n for n, now in self.known.items() if before.get(n, now) != now],
            ended=[one.id for one in ended],
            ended_at_unix_nanos=[self.ended_at(one) for one in ended],
        )

    def ended_at(self, workload: MadeUp) -> int:
        seconds = workload.attributes.get("ended_at")
        return self.nanos if seconds is None else int(Decimal(seconds) * 10**9)

    def attributes(self, workload: int) -> list[tuple[str, str]]:
        return list(self.known[workload].items())

    def has_arrived(self, table: str, workload: MadeUp) -> bool:
        return table not in _ON_REQUEST or (table, workload.id) in self.arrived

    def rows(self, table: str) -> list[tuple[MadeUp, str]]:
        is_followed = table == LOGS and (LOGS, "lines") in self.columns
        return [
            (workload, row)
            for workload in self.workloads
            if is_followed or self.has_arrived(table, workload)
            if self.is_needed(table, workload)
            for row in workload.tables.get(table, {})
        ]

    def read_rows(self, table: int) -> Record:
        rows = self.rows(self.tables[table])
        return Record(
            read_at_nanos=self.nanos,
            workloads=[workload.id for workload, _ in rows],
            keys=_texts([row for _, row in rows]),
        )

    def read(self, column: int, parse: Callable[[str], Any]) -> tuple[list[Any], bytes]:
        table, key = self.columns[column]
        values = []
        statuses = bytearray()
        for workload, row in self.rows(table):
            given = workload.tables[table][row].get(key, State.ABSENT)
            has_arrived = key in EMPTY_LOG or self.has_arrived(table, workload)
            if not has_arrived or not self.manifest.allows_column(table, key):
                given = State.ABSENT
            value, state = _cell(table, given, parse)
            values.append(value)
            statuses.append(state.value | _marks(workload, table))
        return values, bytes(statuses)

    def read_f64(self, column: int) -> tuple[list[float], bytes]:
        return self.read(column, float)

    def read_u64(self, column: int) -> tuple[list[int], bytes]:
        return self.read(column, _unsigned)

    def read_s64(self, column: int) -> tuple[list[int], bytes]:
        return self.read(column, lambda text: _unsigned(str(int(text) + 2**63)) - 2**63)

    def read_text(self, column: int) -> tuple[Record, bytes]:
        values, statuses = self.read(column, str)
        return _texts(values), statuses

    def declare(self, family: _Family, description: str) -> int:
        if not re.fullmatch("(?!gaugelet_)[a-zA-Z_:][a-zA-Z0-9_:]{0,255}", family.name):
            raise ValueError(f"`{family.name}` is not a valid metric name for a plugin")
        if len(description.encode()) > _MAX_HELP_BYTES:
            raise ValueError(f"the help of `{family.name}` is too long")
        family.is_late = self.is_configured
        if family.is_late and not family.name.startswith(tuple(self.prefixes)):
            raise ValueError(
                f"`{family.name}` is under no prefix that the plugin has claimed"
            )
        replaced = [one.is_late and one.name == family.name for one in self.families]
        number = [*replaced, True].index(True)
        others = self.families[:number] + self.families[number + 1 :]
        for name in family.names():
            self.manifest.check_metric(name)
            if any(name in other.names() for other in others):
                raise ValueError(f"`{name}` is declared twice")
        self.families[number : number + 1] = [family]
        return number

    def claim_prefix(self, prefix: str) -> None:
        self.manifest.check_prefix(prefix)
        self.prefixes.append(prefix)

    def declare_untyped(self, name: str, description: str) -> int:
        return self.declare(_Family(name, "untyped"), description)

    def declare_summary(
        self, name: str, description: str, quantiles: list[float]
    ) -> int:
        is_rising = all(lower < upper for lower, upper in pairwise(quantiles))
        is_in_range = all(0 <= quantile <= 1 for quantile in quantiles)
        if len(quantiles) > _MAX_BUCKETS or not is_rising or not is_in_range:
            raise ValueError(
                f"`{name}` needs at most {_MAX_BUCKETS} quantiles, rising from 0 to 1"
            )
        return self.declare(_Family(name, "summary", len(quantiles) + 2), description)

    def declare_counter(self, name: str, description: str) -> int:
        return self.declare(_Family(name, "counter"), description)

    def declare_gauge(self, name: str, description: str) -> int:
        return self.declare(_Family(name, "gauge"), description)

    def declare_histogram(
        self, name: str, description: str, bounds: list[float]
    ) -> int:
        is_rising = all(lower < upper for lower, upper in pairwise(bounds))
        is_finite = all(map(math.isfinite, bounds))
        if len(bounds) > _MAX_BUCKETS or not is_rising or not is_finite:
            raise ValueError(
                f"`{name}` needs at most {_MAX_BUCKETS} bounds, finite and rising"
            )
        return self.declare(_Family(name, "histogram", len(bounds) + 2), description)

    def is_exported(self, number: int) -> bool:
        return not matches(self.manifest.excluded, self.families[number].name)

    def declare_label(self, name: str) -> int:
        if not re.fullmatch(_LABEL_NAME, name) or name in ("id", "le", "quantile"):
            raise ValueError(f"the label `{name}` cannot be set on a workload")
        if name in self.label_names or len(self.label_names) == _MAX_WORKLOAD_LABELS:
            raise ValueError(
                f"the label `{name}` is declared twice, or is one too many"
            )
        return _index_adding(self.label_names, name)

    def set_label(self, workload: int, label: int, value: str) -> None:
        if workload not in self.known:
            raise ValueError("only a workload of this collection can have a label")
        kept = value.encode()[:_MAX_WORKLOAD_LABEL_BYTES].decode(errors="ignore")
        self.labels[workload, self.label_names[label]] = kept

    def define_labels(self, slot: int, labels: list[tuple[str, str]]) -> None:
        self.slots[slot] = {
            name: value for name, value in labels if value and name != "__id"
        }

    def emit(self, number: int, slots: list[int], values: list[float]) -> None:
        family = self.families[number]
        width = family.values_per_series
        if len(values) != len(slots) * width:
            raise ValueError(
                f"{family.name} takes a value for each quantile, or a count for each bucket, and one for what lies above them"
            )
        for index, slot in enumerate(slots if self.is_exported(number) else []):
            labels = self.slots[slot]
            own = values[index * width : (index + 1) * width]
            family.check_series(labels, own)
            if (family.name, labels) in [one[:2] for one in self.collected.series]:
                raise ValueError(f"{family.name}: duplicate series {labels}")
            self.collected.series.append((family.name, labels, own))

    def emit_line(self, stream: str, line: str) -> None:
        lines = self.collected.lines if stream == "data" else self.collected.notices
        lines.append(line)

    def log(self, level: Enum, message: str) -> None:
        print(f"{level.name}: {message}")

    def load(self) -> bytes | None:
        return self.saved

    def save(self, blob: bytes) -> None:
        self.saved = blob

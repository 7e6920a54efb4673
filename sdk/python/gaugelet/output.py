"""What a plugin reports in one collection."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from math import isnan
from typing import TYPE_CHECKING

from . import _host

if TYPE_CHECKING:
    from .snapshot import Workload

Labels = Mapping[str, str]


class Family:
    """A counter, gauge or untyped family, from `Setup`."""

    def __init__(self, number: int) -> None:
        self._number = number


class Histogram:
    """A histogram family, from `Setup.histogram`."""

    def __init__(self, number: int, bounds: Sequence[float]) -> None:
        self._number, self._bounds = number, bounds

    def buckets(self) -> "Buckets":
        """A series of it with no observations yet."""
        return Buckets(self)


class Buckets:
    """The observations of one histogram series. Keep it between collections, so that its counts only rise."""

    def __init__(self, histogram: Histogram) -> None:
        self._histogram = histogram
        self._counts = [0] * (len(histogram._bounds) + 1)
        self._total = 0.0

    def observe(self, value: float | None) -> None:
        """Counts a value. None and NaN count nothing."""
        if value is not None and not isnan(value):
            self._counts[bisect_left(self._histogram._bounds, value)] += 1
            self._total += value


class WorkloadLabel:
    """A label to set on workloads, from `Setup.workload_label`."""

    def __init__(self, number: int) -> None:
        self._number = number


class Summary:
    """A summary family, from `Setup.summary`."""

    def __init__(self, number: int) -> None:
        self._number = number


class Families:
    """Declares metric families."""

    def counter(self, name: str, description: str) -> Family:
        """A family whose values only rise."""
        return Family(self._declare("counter", name, description))

    def gauge(self, name: str, description: str) -> Family:
        """A family whose values rise and fall."""
        return Family(self._declare("gauge", name, description))

    def untyped(self, name: str, description: str) -> Family:
        """A family of which it is not known whether its values only rise."""
        return Family(self._declare("untyped", name, description))

    def histogram(
        self, name: str, description: str, bounds: Sequence[float]
    ) -> Histogram:
        """A histogram with these upper bounds."""
        as_floats = [float(bound) for bound in bounds]
        return Histogram(
            self._declare("histogram", name, description, as_floats), as_floats
        )

    def summary(
        self, name: str, description: str, quantiles: Sequence[float]
    ) -> Summary:
        """A summary with these quantiles."""
        as_floats = [float(quantile) for quantile in quantiles]
        return Summary(self._declare("summary", name, description, as_floats))

    def _declare(self, kind: str, name: str, *details: object) -> int:
        number: int = getattr(_host.metrics, f"declare_{kind}")(name, *details)
        return number


class Output(Families):
    """The metric set being made. Series wait here, and cross to the host in bulk.

    It declares families under a prefix from `Setup.claim_prefix`. Asking for one again is cheap.
    """

    def __init__(self) -> None:
        # By name: each late family's declaration, and its number.
        self._late: dict[str, tuple[object, int]] = {}
        self._pending: dict[int, tuple[list[int], list[float]]] = {}
        # The slots of this collection's labels, and of those of the last that have not come again.
        self._slots: dict[tuple[tuple[str, str], ...], int] = {}
        self._earlier: dict[tuple[tuple[str, str], ...], int] = {}
        self._free: list[int] = []

    def set(self, family: Family, labels: Labels, value: float | None) -> None:
        """Reports one series. None reports nothing, so a missing reading never becomes a zero."""
        if value is not None:
            self._add(family._number, labels, [float(value)])

    def set_histogram(
        self, family: Histogram, labels: Labels, counts: Sequence[int], total: float
    ) -> None:
        """`counts` has the count of each bucket alone, and then the count above the last bound."""
        self._add(family._number, labels, [*map(float, counts), float(total)])

    def set_buckets(self, labels: Labels, buckets: Buckets) -> None:
        """Reports one histogram series."""
        self.set_histogram(buckets._histogram, labels, buckets._counts, buckets._total)

    def set_label(
        self, label: WorkloadLabel, workload: "Workload", value: str | None
    ) -> None:
        """Gives a workload a label, for other plugins' series. It stays until it is set again, and None takes it away."""
        text = "" if value is None else str(value)
        _host.labelling.set_label(workload.id, label._number, text)

    def set_summary(
        self,
        family: Summary,
        labels: Labels,
        values: Sequence[float],
        count: int,
        total: float,
    ) -> None:
        """`values` has one value for each of the family's quantiles."""
        self._add(family._number, labels, [*map(float, [*values, count, total])])

    def line(self, text: str) -> None:
        """Reports a line of text for programs to read."""
        _host.metrics.emit_line("data", str(text))

    def notice(self, text: str) -> None:
        """Reports a line of text for people to read."""
        _host.metrics.emit_line("notice", str(text))

    def _declare(self, kind: str, name: str, *details: object) -> int:
        known, number = self._late.get(name, (None, 0))
        if known != (kind, details):
            number = super()._declare(kind, name, *details)
            self._late[name] = ((kind, details), number)
            self._pending.pop(number, None)
        return number

    def _add(self, family: int, labels: Labels, values: list[float]) -> None:
        pairs = tuple(labels.items())
        slot = self._slots.get(pairs, self._earlier.pop(pairs, None))
        if slot is None:
            # Anything else would trap on its way to the host, with no word of where it came from.
            if not all(isinstance(text, str) for pair in pairs for text in pair):
                raise TypeError(f"labels must be strings: {labels}")
            in_use = len(self._slots) + len(self._earlier)
            slot = self._free.pop() if self._free else in_use
            _host.metrics.define_labels(slot, list(pairs))
        self._slots[pairs] = slot
        slots, all_values = self._pending.setdefault(family, ([], []))
        slots.append(slot)
        all_values += values

    def _flush(self) -> None:
        for family, (slots, values) in self._pending.items():
            _host.metrics.emit(family, slots, values)
        for slot in self._earlier.values():
            _host.metrics.define_labels(slot, [])
            self._free.append(slot)
        self._pending, self._earlier, self._slots = {}, self._slots, {}

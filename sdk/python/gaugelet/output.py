"""What a plugin reports in one collection."""

from collections.abc import Mapping, Sequence

from . import _host

Labels = Mapping[str, str]


class Family:
    """A counter or gauge family, from `Setup`."""

    def __init__(self, number: int) -> None:
        self._number = number


class Histogram:
    """A histogram family, from `Setup.histogram`."""

    def __init__(self, number: int) -> None:
        self._number = number


class Output:
    """The metric set being made. Series wait here, and cross to the host in bulk."""

    def __init__(self) -> None:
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

    def line(self, text: str) -> None:
        """Reports a line of text for programs to read."""
        _host.metrics.emit_line("data", str(text))

    def notice(self, text: str) -> None:
        """Reports a line of text for people to read."""
        _host.metrics.emit_line("notice", str(text))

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

"""What a test gives to the harness, and what it gets back."""

from .snapshot import State

Given = float | str | State


class MadeUp:
    """A made-up workload. What is set stays until it is set again."""

    def __init__(self, number: int, attributes: dict[str, str]) -> None:
        self.id = number
        self.attributes = attributes
        self.has_ended = False
        self.shared_tables: list[str] = []
        self.tables: dict[str, dict[str, dict[str, Given]]] = {}

    def set(self, table: str, key: str, value: Given, row: str = "") -> "MadeUp":
        """Sets any reading, to a value or to a `State` such as `UNLIMITED`.

        A row of `docker:logs` or `network:traffic` reaches the plugin only after it has requested it.
        """
        self.tables.setdefault(table, {}).setdefault(row, {})[key] = value
        return self

    def share(self, table: str) -> "MadeUp":
        """Marks its readings in a table as those of a cgroup that holds other workloads too."""
        self.shared_tables.append(table)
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
        """The lines for programs to read."""
        self.notices: list[str] = []
        """The lines for people to read."""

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

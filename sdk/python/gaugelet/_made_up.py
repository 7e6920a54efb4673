"""What a test gives to the harness, and what it gets back."""

from . import _files
from .snapshot import State

Given = float | str | State

LOGS = "docker:logs"
# The keys that follow a log's cursor, as they are when nothing is new.
EMPTY_LOG: dict[str, Given] = {"lines": "", "missed_lines": 0, "gaps": 0}


class MadeUp:
    """A made-up workload. What is set stays until it is set again."""

    def __init__(self, number: int, attributes: dict[str, str]) -> None:
        self.id = number
        self.attributes = attributes
        self.has_ended = False
        self.shared_tables: list[str] = []
        self.tables: dict[str, dict[str, dict[str, Given]]] = {}
        self._files: dict[str, dict[str, str]] = {}

    def set(self, table: str, key: str, value: Given, row: str = "") -> "MadeUp":
        """Sets any reading, to a value or to a `State` such as `UNLIMITED`.

        A log's `tail` or a row of `network:traffic` reaches the plugin only after it has requested it.
        """
        self.tables.setdefault(table, {}).setdefault(row, {})[key] = value
        return self

    def file(self, table: str, text: str, row: str = "") -> "MadeUp":
        """Gives it a file in a table such as `file:/proc/loadavg`. `row` is the pattern's match, or the pid."""
        self._files.setdefault(table, {})[row] = text.removeprefix("\ufeff").rstrip()
        # The rows that were parsed from its earlier text go.
        rows = self.tables.get(table, {})
        for key in [key for key in rows if key.startswith(row and f"{row}/")]:
            if "#value" in rows[key]:
                del rows[key]
        return self

    def _parse_files(self, table: str, key: str) -> None:
        for row, text in self._files.get(table, {}).items():
            self.set(table, "#text", text, row)
            if key == "#value":
                for name, word in _files.values(table, text):
                    self.set(
                        table,
                        key,
                        _files.cell_of(word),
                        f"{row}/{name}" if row else name,
                    )
            elif key not in ("#link", "#modified"):
                self.set(table, key, _files.get(table, text, key), row)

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

    def log(self, line: str) -> "MadeUp":
        """Adds a line to its log."""
        return self.set(LOGS, "lines", f"{self._log()['lines']}{line}\n")

    def miss_log(self, lines: int = 0, gaps: int = 0) -> "MadeUp":
        """Makes the plugin miss some lines of its log, and unknown amounts at some gaps."""
        log = self._log()
        for key, more in [("missed_lines", lines), ("gaps", gaps)]:
            log[key] = int(str(log[key])) + more
        return self

    def _log(self) -> dict[str, Given]:
        log = self.tables.setdefault(LOGS, {}).setdefault("", {})
        log.update(EMPTY_LOG | log)
        return log

    def _clear_log(self) -> None:
        log = self.tables.get(LOGS, {}).get("", {})
        log.update({key: EMPTY_LOG[key] for key in EMPTY_LOG if key in log})

    def end(self) -> None:
        """It is shown once more, with its cgroup's readings as final, and again after each exception."""
        self.has_ended = True
        self.attributes["final"] = "true"

    def vanish(self) -> None:
        """Ends it as a cgroup that was removed before the host could read it again."""
        self.end()
        self.attributes["final"] = "false"

    def exit(self, code: int) -> None:
        """Ends it with this exit status."""
        reason = "error" if code else "completed"
        self.attributes |= {"exit.code": str(code), "exit.reason": reason}
        self.end()

    def kill(self, signal: int) -> None:
        """Ends it by the signal with this number."""
        self.exit(128 + signal)
        self.attributes |= {"exit.signal": str(signal), "exit.reason": "signal"}

    def oom_kill(self) -> None:
        """Ends it for want of memory."""
        self.kill(9)
        self.attributes["exit.reason"] = "oom"


class Collected:
    """One collection's series and lines."""

    def __init__(self) -> None:
        self.series: list[tuple[str, dict[str, str], list[float]]] = []
        self._labels: dict[tuple[str, str], str] = {}
        self.lines: list[str] = []
        """The lines for programs to read."""
        self.notices: list[str] = []
        """The lines for people to read."""

    def get(self, family: str, /, **labels: str) -> float | None:
        """The value of the one series that has these labels, among others."""
        values = self.values(family, **labels)
        return values[0] if values else None

    def values(self, family: str, /, **labels: str) -> list[float] | None:
        """As `get`, with all that a histogram's or a summary's series was set with."""
        found = [
            values
            for name, own, values in self.series
            if name == family and labels.items() <= own.items()
        ]
        if len(found) > 1:
            raise LookupError(f"several series of {family} have {labels}")
        return found[0] if found else None

    def label(self, workload: str, label: str) -> str | None:
        """The value of a label that is set on the workload with this container name or cgroup path."""
        return self._labels.get((workload, label)) or None

    def count(self, family: str) -> int:
        return sum(name == family for name, _, _ in self.series)

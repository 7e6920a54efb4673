"""The lines that containers write, each seen once."""

from dataclasses import dataclass

from .plugin import Setup
from .snapshot import Workload


@dataclass(frozen=True)
class Missed:
    """What the plugin has not been given of a log, since its last collection that succeeded."""

    lines: int
    """The lines that the host read, and had no room to keep."""
    gaps: int
    """The places at which an unknown number of lines may be lost, as when a log is rotated away."""


class ContainerLog:
    """Follows the log of every Docker container.

    The manifest needs `docker:logs` in `tables`, and `logs = true` in `[asks]`.
    """

    def __init__(self, setup: Setup) -> None:
        self._lines = setup.text("docker:logs", "lines")
        self._missed_lines = setup.integer("docker:logs", "missed_lines")
        self._gaps = setup.integer("docker:logs", "gaps")

    def lines(self, workload: Workload) -> list[str]:
        """What it has written since the last collection that succeeded, oldest first.

        A container in `Snapshot.ended` has its last lines.
        """
        # `splitlines` would also split at characters that end no line in a log.
        return (workload.get(self._lines) or "").split("\n")[:-1]

    def missed(self, workload: Workload) -> Missed | None:
        """What those lines leave out. None if its log is not being read, as without the grant."""
        lines, gaps = workload.get(self._missed_lines), workload.get(self._gaps)
        return None if lines is None or gaps is None else Missed(lines, gaps)

"""NVIDIA cards, and who was given which. They need the tables `gpu:*`."""

from .plugin import Setup
from .snapshot import Row, Workload


class Allocations:
    """Which cards each workload was given, whether it uses them or not."""

    def __init__(self, setup: Setup) -> None:
        self._card = setup.text("gpu:allocations", "gpu")

    def cards(self, workload: Workload) -> list[Row]:
        """Each is a row of the machine under its UUID, with quantities such as `GPU_POWER`."""
        uuids = {row.get(self._card) for row in workload.rows(self._card)}
        return [Row(0, uuid) for uuid in sorted(filter(None, uuids))]

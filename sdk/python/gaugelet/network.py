"""Traffic of a network namespace. It needs the table `network:interfaces`."""

from .plugin import Setup
from .snapshot import Reading, Workload

INTERFACES = "network:interfaces"


class Bytes:
    """Bytes through a namespace's interfaces, bar loopback. Other workloads may share the namespace."""

    def __init__(self, setup: Setup) -> None:
        self._received = setup.number(INTERFACES, "rx_bytes")
        self._sent = setup.number(INTERFACES, "tx_bytes")

    def received(self, workload: Workload) -> float | None:
        return _sum(self._received, workload)

    def sent(self, workload: Workload) -> float | None:
        return _sum(self._sent, workload)

    @property
    def read_time(self) -> float:
        """When they were read, for a `Rate`."""
        return self._sent.read_time


def _sum(reading: Reading[float], workload: Workload) -> float | None:
    owner = workload.network_owner
    rows = owner.rows(reading) if owner else []
    counts = [row.get(reading) for row in rows if row.key != "lo"]
    if not rows or None in counts:
        return None
    return float(sum(count or 0 for count in counts))

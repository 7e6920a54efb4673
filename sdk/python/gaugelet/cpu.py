"""CPU shares. They need the tables `cgroup*`."""

from .plugin import Setup
from .snapshot import Workload


class Shares:
    """v2 has only a weight, which runtimes have mapped in two ways, so there the runtime's record counts."""

    def __init__(self, setup: Setup) -> None:
        self._v1 = setup.number("cgroup1.cpu:cpu.shares")
        self._weight = setup.number("cgroup2:cpu.weight")

    def of(self, workload: Workload) -> float | None:
        shares, weight = workload.get(self._v1), workload.get(self._weight)
        if shares is not None or weight is None:
            return shares
        if "container.cpu_shares" in workload.attributes:
            return float(workload.attributes["container.cpu_shares"])
        # The runtime set nothing, so one version's default stands for the other's.
        return (
            1024.0
            if weight == 100 and "container.runtime" in workload.attributes
            else None
        )

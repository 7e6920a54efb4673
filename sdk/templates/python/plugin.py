import gaugelet
from gaugelet import Output, Settings, Setup, Snapshot, quantities


@gaugelet.export
class MemoryFill(gaugelet.Plugin):
    def __init__(self, settings: Settings, setup: Setup) -> None:
        self.containers_only: bool = settings["containers_only"]
        self.used = setup.measure(quantities.WORKING_SET)
        self.limit = setup.measure(quantities.MEMORY_LIMIT_OR_RAM)
        self.fill = setup.gauge(
            "my_plugin_memory_fill_ratio", "Working set over the limit."
        )

    def collect(self, snapshot: Snapshot, output: Output) -> None:
        for workload in snapshot.workloads:
            if self.containers_only and workload.container_id is None:
                continue
            used, limit = workload.get(self.used), workload.get(self.limit)
            if used is not None and limit:
                output.set(self.fill, workload.labels, used / limit)

"""The Python SDK's quantities, on the readings that the end-to-end tests give to the Rust SDK's."""

import unittest

from gaugelet import Output, Plugin, Settings, Setup, Snapshot, State, quantities
from gaugelet.testing import Harness, MadeUp

WRAPPED = 2**64 - 4096
MANIFEST = """
tables = ["cgroup*", "machine:*"]
settings.quantity.type = "string"
"""


class Reporter(Plugin):
    """Reports the quantity that its settings name."""

    def __init__(self, settings: Settings, setup: Setup) -> None:
        self.measure = setup.measure(getattr(quantities, settings["quantity"]))
        self.family = setup.gauge("figure", "")

    def collect(self, snapshot: Snapshot, output: Output) -> None:
        for workload in snapshot.workloads:
            output.set(self.family, workload.labels, workload.get(self.measure))


def harness_for(quantity: str) -> tuple[Harness, MadeUp]:
    harness = Harness(Reporter, {"quantity": quantity}, MANIFEST)
    return harness, harness.cgroup("/a")


class Quantities(unittest.TestCase):
    def test_stacked_devices_are_summed_once(self) -> None:
        files = {
            "cgroup2:io.stat": "wbytes",
            "cgroup1.blkio:blkio.throttle.io_service_bytes_recursive": "Write",
        }
        for table, key in files.items():
            harness, cgroup = harness_for("IO_WRITTEN_BYTES")
            harness.machine.set("machine:disks", "covered_by", "253:0 253:1", "8:0")
            self.assertIsNone(harness.collect().get("figure"))
            cgroup.set(table, "#lines", 0)
            self.assertEqual(harness.collect().get("figure"), 0)
            cgroup.set(table, key, 50, "8:0").set(table, key, 7, "8:16")
            cgroup.set(table, key, 0, "253:1")
            self.assertEqual(harness.collect().get("figure"), 57)
            cgroup.set(table, key, 50, "253:1")
            self.assertEqual(harness.collect().get("figure"), 57)
            cgroup.set(table, key, State.FAILED, "8:16")
            self.assertIsNone(harness.collect().get("figure"))

    def test_an_impossible_figure_is_none(self) -> None:
        harness, cgroup = harness_for("WORKING_SET")
        cgroup.memory(5e6)
        cases = {1e6: 4e6, 5.1e6: 0, 75e6: None, -4096: None, WRAPPED: None}
        for inactive, expected in cases.items():
            cgroup.set("cgroup2:memory.stat", "inactive_file", inactive)
            self.assertEqual(harness.collect().get("figure"), expected)
        cgroup.memory(WRAPPED)
        self.assertIsNone(harness.collect().get("figure"))

    def test_the_kill_of_a_whole_cgroup_is_one_event(self) -> None:
        harness, cgroup = harness_for("OOM_EVENTS")
        events = "cgroup2:memory.events"
        cgroup.set(events, "oom_kill", 9).set(events, "oom", 2)
        self.assertEqual(harness.collect().get("figure"), 9)
        cgroup.set("cgroup2:memory.oom.group", "", 1)
        self.assertEqual(harness.collect().get("figure"), 2)
        cgroup.set(events, "oom_group_kill", 1)
        self.assertEqual(harness.collect().get("figure"), 1)


if __name__ == "__main__":
    unittest.main()

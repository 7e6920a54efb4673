import unittest

from gaugelet.testing import Harness
from plugin import MemoryFill


class MemoryFillTest(unittest.TestCase):
    def test_it_reports_how_full_each_container_is(self) -> None:
        harness = Harness(MemoryFill, {"containers_only": True})
        harness.container("web").memory(250).memory_limit(1000)
        harness.cgroup("/session").memory(250).memory_limit(1000)

        collected = harness.collect()
        family = "my_plugin_memory_fill_ratio"
        self.assertEqual(collected.get(family, name="web"), 0.25)
        self.assertEqual(collected.count(family), 1)

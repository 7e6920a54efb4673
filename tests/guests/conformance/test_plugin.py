"""The cases, in the Python layer's harness."""

import unittest
from pathlib import Path

import tomllib
from gaugelet.testing import Harness
from plugin import Conformance

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())


def workload(harness, name):
    if name == "machine":
        return harness.machine
    return harness.cgroup(name) if name.startswith("/") else harness.container(name)


def change_machine(harness, collection):
    for name, attribute, value in collection.get("attributes", []):
        workload(harness, name).attributes[attribute] = value
    for name, table, row, key, value in collection.get("readings", []):
        workload(harness, name).set(table, key, value, row)
    for name, table, row, text in collection.get("files", []):
        workload(harness, name).file(table, text, row)
    for name, table in collection.get("shared", []):
        workload(harness, name).share(table)
    for name, lines, gaps in collection.get("missed", []):
        workload(harness, name).miss_log(lines, gaps)
    for name, line in collection.get("log", []):
        workload(harness, name).log(line)
    for name in collection.get("ended", []):
        workload(harness, name).end()
    for name in collection.get("vanished", []):
        workload(harness, name).vanish()


class HarnessTest(unittest.TestCase):
    def test_it_gives_what_the_host_gives(self):
        for name, case in CASES.items():
            if case.get("rejected") or case.get("rust_only"):
                continue
            with self.subTest(name):
                harness = Harness(Conformance, case.get("settings"))
                for collection in case["collections"]:
                    change_machine(harness, collection)
                    if collection.get("fails"):
                        self.assertRaises(RuntimeError, harness.collect)
                        continue
                    collected = harness.collect()
                    self.assertCountEqual(collected.lines, collection.get("lines", []))
                    for family, value in collection.get("series", {}).items():
                        self.assertEqual(collected.get(family), value)

    def test_it_rejects_what_the_host_rejects(self):
        for name, case in CASES.items():
            if case.get("rejected") and not case.get("rust_only"):
                with self.subTest(name), self.assertRaises(ValueError):
                    Harness(Conformance, case["settings"]).collect()

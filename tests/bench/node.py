"""The CPU of a scrape: the plugin `node` beside node_exporter, with the same collectors."""

import contextlib
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import rig
import tomllib
from subjects import Gaugelet, Subject

SCRAPES = 40
MANIFEST = Path(__file__).parents[2] / "plugins/node/plugin.toml"
# node_exporter 1.5.0 has every other default collector of the plugin.
NOT_SHARED = "kernel_hung"
EXCLUSIONS = {
    "diskstats.device-exclude": "disk_exclude",
    "filesystem.mount-points-exclude": "mount_point_exclude",
    "filesystem.fs-types-exclude": "filesystem_type_exclude",
    "netdev.device-exclude": "interface_exclude",
}


class NodeExporter(Subject):
    def __init__(self, program, collectors):
        super().__init__()
        settings = tomllib.loads(MANIFEST.read_text())["settings"]
        self.port = rig.free_port()
        self.command = [
            program,
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--web.disable-exporter-metrics",
            "--collector.disable-defaults",
            "--collector.textfile.directory=",
            *(f"--collector.{name}" for name in collectors),
            *(
                f"--collector.{flag}={settings[key]['default']}"
                for flag, key in EXCLUSIONS.items()
            ),
        ]

    def start(self):
        process = self.enter_context(
            rig.running(*self.command, preexec_fn=self.enter, stderr=subprocess.DEVNULL)
        )
        while not self.body:
            if process.poll() is not None:
                raise RuntimeError("node_exporter has ended")
            time.sleep(0.1)
            with contextlib.suppress(ConnectionError):
                self.scrape()

    def scrape(self):
        self.body = rig.get(self.port)


def compare(gaugelet, node_exporter):
    flags = [
        "--plugin",
        "node",
        "--set",
        f"node.disable={NOT_SHARED}",
        "--docker",
        "none",
    ]
    with Gaugelet(gaugelet, flags) as ours:
        collectors = re.findall(
            r'collector_success\{collector="(\w+)"', ours.body.decode()
        )
        with NodeExporter(node_exporter, collectors) as theirs:
            times = {ours: [], theirs: []}
            for _ in range(SCRAPES):
                for subject, own in times.items():
                    before = subject.cpu_ms()
                    subject.timed_scrape()
                    time.sleep(0.35)
                    own.append(subject.cpu_ms() - before)
            return {
                name: {
                    "CPU ms": statistics.median(times[subject]),
                    **subject.footprint(),
                }
                for name, subject in [("node", ours), ("node_exporter", theirs)]
            }


def main():
    gaugelet, node_exporter, *counts = sys.argv[1:]
    with rig.image():
        for count in map(int, counts or [0, 100]):
            with rig.containers(count):
                rig.print_table(f"{count} containers", compare(gaugelet, node_exporter))


if __name__ == "__main__":
    main()

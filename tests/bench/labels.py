"""What a labelling plugin adds to the CPU of a scrape: `containers` with and without the example `owners`."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import rig
from subjects import Gaugelet

SCRAPES = 60
EXAMPLE = Path(__file__).parents[2] / "sdk/examples/owners"


def compare(gaugelet, directory, count):
    rig.output_of(gaugelet, "plugin", "build", EXAMPLE, "-o", directory / "owners.wasm")
    # Docker's names for containers begin with a letter.
    table = directory / "owners.txt"
    table.write_text(
        "".join(f"{letter}* team-{letter}\n" for letter in "abcdefghijklmnopqrstuvwxyz")
    )
    config = directory / "config.toml"
    config.write_text(
        f"[plugins.owners]\nfile = 'owners.wasm'\nsettings.table = '{table}'\n"
        f"grants.files = ['{table}']\nadds_labels_to = ['containers']\n"
    )
    plain = ["--plugin", "containers"]
    labelled = [*plain, "--plugin", "owners", "--config", config]
    with (
        Gaugelet(gaugelet, plain) as without,
        Gaugelet(gaugelet, labelled) as with_labels,
        Gaugelet(gaugelet, plain) as control,
    ):
        subjects = {"without": without, "with": with_labels, "without, again": control}
        times = {name: [] for name in subjects}
        for _ in range(SCRAPES):
            for name, subject in subjects.items():
                before = subject.cpu_ms()
                subject.timed_scrape()
                time.sleep(0.2)
                times[name].append(subject.cpu_ms() - before)
        seen = [
            line
            for line in with_labels.body.splitlines()
            if line.startswith(b"container_last_seen")
        ]
        if sum(b'team="team-' in line for line in seen) < count:
            raise RuntimeError("not every container has its label")
        base = statistics.median(times["without"])
        return {
            name: {
                "CPU ms": statistics.median(times[name]),
                "more, %": 100 * (statistics.median(times[name]) / base - 1),
                **subject.footprint(),
            }
            for name, subject in subjects.items()
        }


def main():
    gaugelet, *counts = sys.argv[1:]
    with rig.image(), tempfile.TemporaryDirectory() as directory:
        for count in map(int, counts or [300]):
            with rig.containers(count):
                rig.print_table(
                    f"{count} containers", compare(gaugelet, Path(directory), count)
                )


if __name__ == "__main__":
    main()

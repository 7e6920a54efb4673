"""What Gaugelet costs, beside cAdvisor, `docker stats` and the floor. It prints Markdown tables.

It needs root, Docker and an otherwise quiet machine. docs/performance.md has the method.
"""

import argparse
import contextlib
import resource
import statistics
import subprocess
import time
from pathlib import Path

import extras
import rig
from subjects import Cadvisor, DockerStats, Floor, Gaugelet, engine_ms

PERIOD = 10
ONLY = ["--plugin", "containers"]
# With this limit almost no file stays open, so files are read the same way at any size.
FEW_DESCRIPTORS = 64


def window(subjects, periods):
    """Scrapes the subjects in turn. Returns each one's CPU ms a period and median latency."""
    before = [subject.cpu_ms() for subject in subjects]
    latencies = [[] for _ in subjects]
    started = time.monotonic()
    for period in range(periods):
        for turn, subject in enumerate(subjects):
            due = started + (period + turn / len(subjects)) * PERIOD
            time.sleep(max(0, due - time.monotonic()))
            latencies[turn].append(subject.timed_scrape())
    time.sleep(max(0, started + periods * PERIOD - time.monotonic()))
    return [
        ((subject.cpu_ms() - earlier) / periods, statistics.median(own))
        for subject, earlier, own in zip(subjects, before, latencies)
    ]


def alone(subject, periods):
    """Returns a lone subject's CPU ms a period, the engine's, and the median latency."""
    with subject:
        before = engine_ms(subject.loads_shims)
        [(own, latency)] = window([subject], periods)
        return own, (engine_ms(subject.loads_shims) - before) / periods, latency


def side_by_side(options, ids):
    """Returns a row for each subject, and the ms a scrape of `containers` by stage."""
    subjects = {
        "floor": Floor(options.yardstick, ids),
        "`containers`": Gaugelet(options.gaugelet, ONLY),
        "`containers`, gzip": Gaugelet(options.gaugelet, ONLY, "gzip"),
        "`containers`, zstd": Gaugelet(options.gaugelet, ONLY, "zstd"),
        "the bundle": Gaugelet(options.gaugelet, []),
        "`containers`, not scraped": Gaugelet(options.gaugelet, ONLY, scraped=False),
        "the bundle, not scraped": Gaugelet(options.gaugelet, [], scraped=False),
        "cAdvisor, tuned": Cadvisor(options.cadvisor, len(ids)),
    }
    ours = subjects["`containers`"]
    with contextlib.ExitStack() as stack:
        for subject in subjects.values():
            stack.enter_context(subject)
        before = ours.stages()
        runs = [window(list(subjects.values()), 6) for _ in range(options.runs)]
        stages = {
            name: (total - before[name]) / (6 * options.runs)
            for name, total in ours.stages().items()
        }
        rows = {}
        for (name, subject), own in zip(subjects.items(), zip(*runs)):
            cpus, latencies = zip(*own)
            rows[name] = subject.footprint() | {
                "CPU ms": statistics.median(cpus),
                "spread": f"{min(cpus):.1f} to {max(cpus):.1f}",
                "scrape ms": statistics.median(latencies),
            }
    return rows, stages


def compare(options, ids):
    rows, stages = side_by_side(options, ids)
    # The engine's work cannot be told apart by client, and our watches slow the floor a little.
    before = engine_ms(True)
    floor, idle, _ = alone(Floor(options.yardstick, ids), 6)
    idle_with_shims = (engine_ms(True) - before) / 6
    rows["floor, alone"] = {"CPU ms": floor}
    for name, subject, periods in [
        ("`containers`", Gaugelet(options.gaugelet, ONLY), 6),
        ("cAdvisor, tuned", Cadvisor(options.cadvisor, len(ids)), 3),
    ]:
        rows[name]["engine ms"] = alone(subject, periods)[1] - idle
    own, engine, latency = alone(DockerStats(), 2)
    rows["`docker stats`"] = {
        "CPU ms": own,
        "engine ms": engine - idle_with_shims,
        "scrape ms": latency,
    }
    rig.print_table(f"{len(ids)} containers", rows)
    rig.print_table("ms a scrape", {f"{len(ids)} containers": stages})
    rig.print_table("Ratio", ratios(rows, stages))


def ratios(rows, stages):
    ours = rows["`containers`"]
    theirs = rows["cAdvisor, tuned"]
    floor = min(rows["floor"]["CPU ms"], rows["floor, alone"]["CPU ms"])
    own, peer = (row["CPU ms"] + max(0, row["engine ms"]) for row in [ours, theirs])
    each = {
        "CPU, over the floor": own / floor,
        "cAdvisor's CPU, over ours": peer / own,
        "Wasm and crossing, over the floor": stages["Wasm"] / floor,
        "what gzip adds, over the floor": (
            rows["`containers`, gzip"]["CPU ms"] - ours["CPU ms"]
        )
        / floor,
        "RSS, over cAdvisor's": ours["RSS MiB"] / theirs["RSS MiB"],
        "cAdvisor's latency, over ours": theirs["scrape ms"] / ours["scrape ms"],
        "the bundle's CPU, over `containers`": rows["the bundle"]["CPU ms"]
        / ours["CPU ms"],
    }
    return {name: {"measured": f"{ratio:.2f}"} for name, ratio in each.items()}


def limit_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (FEW_DESCRIPTORS, FEW_DESCRIPTORS))


def quick_scrapes(subject, count=7):
    """Scrapes without waiting whole periods. Returns a row, and the ms a scrape by stage."""
    cpus = []
    latencies = []
    before = subject.stages()
    for _ in range(count):
        time.sleep(0.7)
        earlier = subject.cpu_ms()
        latencies.append(subject.timed_scrape())
        cpus.append(subject.cpu_ms() - earlier)
    stages = {key: (ms - before[key]) / count for key, ms in subject.stages().items()}
    row = subject.footprint() | {
        "CPU ms": statistics.median(cpus),
        "scrape ms": statistics.median(latencies),
    }
    return row, stages


def scale(options):
    """Measures the cost of many cgroups. The bundle has timers, so it gets whole periods."""
    rows = {}
    stages = {}
    for count in [0, 1000, 10_000]:
        with rig.cgroups(count):
            for name, limit in [("none kept", limit_descriptors), ("default", None)]:
                with Gaugelet(options.gaugelet, ONLY, preexec_fn=limit) as subject:
                    title = f"{count}, {name}"
                    rows[title], stages[title] = quick_scrapes(subject)
            if count == 10_000:
                with Gaugelet(options.gaugelet, []) as subject:
                    [(cpu, latency)] = window([subject], 3)
                    rows["10000, the bundle"] = subject.footprint() | {
                        "CPU ms": cpu,
                        "scrape ms": latency,
                    }
    rig.print_table("Cgroups, descriptors", rows)
    rig.print_table("ms a scrape", stages)

    def for_each(count, key):
        return (rows[f"{count}, none kept"][key] - rows["0, none kept"][key]) / count

    growth = {
        key: f"{for_each(10_000, key) / for_each(1000, key):.2f}"
        for key in ["CPU ms", "RSS MiB"]
    }
    rig.print_table("For each workload", {"10,000 over 1,000": growth})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for program in ["gaugelet", "yardstick", "cadvisor"]:
        parser.add_argument(program, type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--containers", type=int, nargs="*", default=[100, 300])
    parser.add_argument("--runs", type=int, default=3, help="of a minute each")
    parser.add_argument(
        "--skip", nargs="*", choices=["peers", "extras", "scale"], default=[]
    )
    options = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # This warms the compile cache.
    subprocess.run([options.gaugelet, "demo"], check=True, capture_output=True)
    with rig.image(), contextlib.ExitStack() as stack:
        ids = []
        for count in options.containers:
            ids += stack.enter_context(rig.containers(count - len(ids)))
            if "peers" not in options.skip:
                compare(options, ids)
        if "extras" not in options.skip:
            extras.report(options)
    if "scale" not in options.skip:
        scale(options)


if __name__ == "__main__":
    main()

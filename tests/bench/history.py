"""What history costs in disk and CPU, and how fast a full store answers. It prints Markdown tables.

It needs root, Docker and an otherwise quiet machine. docs/performance.md has the method.
"""

import argparse
import contextlib
import json
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import rig
import stores
from cost import PERIOD, window
from subjects import Gaugelet, threads_ms

MIB = 2**20
# Each second it sends a packet, and starts a process that fills up to 1 MiB of memory.
BUSY = """/busybox ping -q {address} &
while :; do
    /busybox dd if=/dev/zero of=/dev/shm/data bs=4k count=$((RANDOM % 256 + 1)) 2>/dev/null
    /busybox sleep 1
done"""

Rows = dict[str, dict[str, float | str]]


@contextlib.contextmanager
def half_busy(count: int) -> Iterator[list[str]]:
    """Runs the containers, and yields the ids of the busy ones."""
    with rig.image(), rig.containers(count - count // 2) as idle:
        template = "{{.NetworkSettings.Networks.bridge.IPAddress}}"
        address = rig.output_of("docker", "inspect", "--format", template, idle[0])
        command = ["/busybox", "sh", "-c", BUSY.format(address=address)]
        with rig.containers(count // 2, command=command) as busy:
            yield busy


def flags(directory: Path, config: str = "") -> list[str]:
    directory.mkdir(exist_ok=True)
    (directory / "config.toml").write_text(config)
    return ["--state-dir", str(directory), "--config", str(directory / "config.toml")]


def cost(gaugelet: str, scratch: Path, periods: int) -> Rows:
    """Runs a daemon with history beside one without, while a third gathers a whole block."""
    kept = Gaugelet(gaugelet, flags(scratch / "kept"))
    without = Gaugelet(gaugelet, flags(scratch / "without", "history = false"))
    quick = rig.daemon(gaugelet, *flags(scratch / "full"), "--interval", "1s")
    with quick, kept, without:
        before = threads_ms(kept.process.pid)["history"]
        figures = window([kept, without], periods)
        writer = (threads_ms(kept.process.pid)["history"] - before) / periods
        rows = {
            name: {"CPU ms in 10 s": cpu, "RSS MiB": subject.footprint()["RSS MiB"]}
            for name, subject, (cpu, _) in zip(
                ["with history", "without"], [kept, without], figures
            )
        }
        rows["the writer's thread alone"] = {"CPU ms in 10 s": writer}
        stores.wait_for(scratch / "full", f"frames WHERE id > {stores.BLOCK_FRAMES}")
        with rig.containers(1):
            time.sleep(2)
        stores.wait_for(scratch / "full", "reports")
    return rows


def size(directory: Path) -> Rows:
    first, *others = stores.first_block(directory)
    per_day = stores.bytes_a_day(directory, PERIOD)
    figures = {
        "a block's first frame, kB": len(first.data) / 1e3,
        "each other frame, kB": statistics.mean(len(one.data) for one in others) / 1e3,
        "on disk, MiB a day": per_day / MIB,
        "days in 512 MiB": stores.usable_bytes(512 * MIB) / per_day,
    }
    return {name: {"measured": figure} for name, figure in figures.items()}


def timed(ask: Callable[[int], bytes | str], expected: str) -> dict[str, float | str]:
    """Asks about five different hours, since the daemon caches its answers."""
    times = []
    for hours_ago in range(1, 6):
        started = time.perf_counter()
        answer = ask(hours_ago)
        times.append((time.perf_counter() - started) * 1e3)
        if expected not in (answer if isinstance(answer, str) else answer.decode()):
            raise RuntimeError(f"an answer lacks {expected}: {answer[:2000]!r}")
    return {"median ms": statistics.median(times), "slowest ms": max(times)}


def answers(gaugelet: str, directory: Path, container: str, limit: int) -> Rows:
    stores.fill(directory, limit, PERIOD)
    workload = stores.attributes_of(directory, container)
    uid, name = workload["uid"], workload["container.name"]
    own = flags(
        directory, f"history = {{ max_age = '3000d', max_size = '{limit // MIB}MiB' }}"
    )
    with rig.daemon(gaugelet, *own) as daemon:

        def report(*words: str) -> Callable[[int], str]:
            return lambda _: rig.output_of(gaugelet, "report", *own[:2], *words)

        def get(path: str) -> Callable[[int], bytes]:
            return lambda hours: rig.get(daemon.port, path.format(hours=hours))

        hour = f"/api/v1/usage/{uid}?span=1h&at=-{{hours}}h"
        rows = {
            "`gaugelet report`": timed(report(), "job-"),
            "`gaugelet report NAME`": timed(report("job-100"), "job-100"),
            "`/api/v1/reports`": timed(get("/api/v1/reports?limit=100"), "job-"),
            "one hour of a container, as JSON": timed(get(hour), name),
            "the same on the page": timed(
                get(f"/?workload={uid}&span=1h&at=-{{hours}}h"), name
            ),
            "all containers at a past moment": timed(
                get("/api/v1/usage?at=-{hours}h"), name
            ),
        }
        points = len(json.dumps(json.loads(get(hour)(1))))
    on_disk = sum(file.stat().st_size for file in directory.glob("history.sqlite*"))
    print(
        f"The store has {on_disk / MIB:.0f} MiB. An hour's JSON has {points} bytes.\n"
    )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gaugelet", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--containers", type=int, default=300)
    parser.add_argument("--periods", type=int, default=8, help="of 10 s each")
    parser.add_argument("--mib", type=int, default=512, help="of the full store")
    options = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # This warms the compile cache.
    subprocess.run([options.gaugelet, "demo"], check=True, capture_output=True)
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as directory,
        half_busy(options.containers) as busy,
    ):
        scratch = Path(directory)
        title = f"{options.containers} containers"
        rig.print_table(title, cost(options.gaugelet, scratch, options.periods))
        rig.print_table("Size", size(scratch / "kept"))
        rows = answers(options.gaugelet, scratch / "full", busy[0], options.mib * MIB)
        rig.print_table("From a full store", rows)


if __name__ == "__main__":
    main()

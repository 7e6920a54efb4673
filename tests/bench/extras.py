"""Start-up, languages, the packet counter, concurrent scrapers, push and the page, on the benchmark's containers."""

import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig
from subjects import Gaugelet, threads_ms

SCRAPERS = 50


def first_scrape_ms(gaugelet, *flags):
    started = time.perf_counter()
    with rig.daemon(gaugelet, *flags) as daemon:
        rig.get(daemon.port)
        return (time.perf_counter() - started) * 1e3


def start_up(gaugelet):
    for cache, flags in [("cold", ["--cache-dir", "none"]), ("warm", [])]:
        times = [first_scrape_ms(gaugelet, *flags) for _ in range(3)]
        yield (
            f"the bundle's start to its first scrape, {cache}: ms",
            statistics.median(times),
        )


def languages(gaugelet):
    """The two templates are the same plugin."""
    for language in ["rust", "python"]:
        with tempfile.TemporaryDirectory() as directory:
            project = f"{directory}/same"
            rig.output_of(gaugelet, "plugin", "new", project, "--lang", language)
            built = rig.output_of(gaugelet, "plugin", "build", project)
            with Gaugelet(gaugelet, ["--plugin", built]) as subject:
                times = []
                for _ in range(9):
                    time.sleep(0.7)
                    before = threads_ms(subject.process.pid)["same"]
                    subject.timed_scrape()
                    times.append(threads_ms(subject.process.pid)["same"] - before)
                series = subject.body.count(b"\nsame_")
                yield (
                    f"the {language} template, {series} series: CPU ms in the plugin",
                    statistics.median(times),
                )
                yield (
                    f"the {language} template: the daemon's RSS MiB",
                    subject.footprint()["RSS MiB"],
                )


def packets(gaugelet, yardstick):
    """A packet over loopback passes the counter twice, on its way out and in."""
    job = ["--network", "host", "--env", "PAI_JOB_NAME=bench"]
    with rig.containers(2, *job) as ids, rig.answering(yardstick, "packets") as sender:
        flags = [
            "--plugin",
            "pai",
            "--set",
            "pai.dialect=current",
            "--interval",
            "200ms",
        ]
        with tempfile.NamedTemporaryFile("w") as config:
            name = rig.output_of("docker", "inspect", "--format", "{{.Name}}", ids[0])
            name = name.removeprefix("/")
            print(
                f"workloads.include = [{{ name = '{name}' }}]", file=config, flush=True
            )
            with rig.daemon(gaugelet, *flags, "--config", config.name) as daemon:
                time.sleep(2)
                if b'source_up{source="traffic"} 1' not in rig.get(daemon.port):
                    raise RuntimeError("the packet counter is not attached")
                pids = rig.output_of(
                    "docker", "inspect", "--format", "{{.State.Pid}}", *ids
                ).split()
                counted = []
                plain = []
                for _ in range(15):
                    for pid, times in zip(pids, [counted, plain]):
                        Path(rig.cgroup_file(pid, "cgroup.procs")).write_text(
                            str(sender.pid)
                        )
                        times.append(rig.ask(sender))
    yield "a UDP packet sent and received, uncounted: ns", statistics.median(plain)
    yield (
        "what the counter adds to that: ns",
        statistics.median(one - other for one, other in zip(counted, plain)),
    )


def concurrent_scrapers(gaugelet):
    with (
        Gaugelet(gaugelet, ["--plugin", "containers"]) as subject,
        ThreadPoolExecutor(SCRAPERS) as pool,
    ):
        for encoding in ["identity", "gzip"]:

            def scrape(_, encoding=encoding):
                started = time.perf_counter()
                rig.get(subject.process.port, headers={"Accept-Encoding": encoding})
                return (time.perf_counter() - started) * 1e3

            cpus = []
            slowest = []
            for _ in range(5):
                time.sleep(1)
                before = subject.cpu_ms()
                slowest.append(max(pool.map(scrape, range(SCRAPERS))))
                cpus.append(subject.cpu_ms() - before)
            yield (
                f"{SCRAPERS} scrapers at once, {encoding}: CPU ms for all",
                statistics.median(cpus),
            )
            yield (
                f"{SCRAPERS} scrapers at once, {encoding}: the slowest's ms",
                statistics.median(slowest),
            )
        yield (
            f"{SCRAPERS} scrapers at once: peak RSS MiB",
            rig.status_kib(subject.process.pid, "VmHWM") / 1024,
        )


def pushing(gaugelet):
    """Pushes to a closed port, so that the queue shows the size. Nothing is sent."""
    for flag in ["--remote-write", "--otlp"]:
        push = [flag, f"http://127.0.0.1:{rig.free_port()}", "--push-interval", "2s"]
        with Gaugelet(gaugelet, ["--plugin", "containers", *push]) as subject:
            before = subject.cpu_ms()
            time.sleep(20)
            yield f"a push, {flag}: CPU ms", (subject.cpu_ms() - before) / 10
            subject.scrape()
            size, samples = (
                float(re.search(rb"push_queued_%b\{.*\} (\S+)" % unit, subject.body)[1])
                for unit in [b"bytes", b"samples"]
            )
            yield f"a push, {flag}: bytes a sample", size / samples


def open_page(gaugelet):
    with Gaugelet(gaugelet, ["--plugin", "containers"]) as subject:
        rig.get(subject.process.port, "/")
        before = subject.cpu_ms()
        for _ in range(10):
            time.sleep(2)
            rig.get(subject.process.port, "/", {"Gaugelet-Poll": "1"})
        yield "an open page: CPU ms in 10 s", (subject.cpu_ms() - before) / 2


def report(options):
    parts = [
        start_up(options.gaugelet),
        concurrent_scrapers(options.gaugelet),
        pushing(options.gaugelet),
        open_page(options.gaugelet),
        languages(options.gaugelet),
        packets(options.gaugelet, options.yardstick),
    ]
    rig.print_table(
        "Also", {name: {"measured": value} for part in parts for name, value in part}
    )

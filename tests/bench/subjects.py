"""What the benchmark measures. Each runs in a cgroup of its own, which counts its children too."""

import contextlib
import re
import subprocess
import tempfile
import time
from pathlib import Path

import rig

V1_FILES = """cpuacct.usage cpuacct.stat cpu.stat cpu.shares cpu.cfs_quota_us cpu.cfs_period_us memory.stat
    memory.usage_in_bytes memory.limit_in_bytes blkio.throttle.io_service_bytes_recursive
    blkio.throttle.io_serviced_recursive pids.current"""
V2_FILES = "cpu.stat cpu.weight cpu.max memory.stat memory.current memory.max io.stat pids.current"
TUNED = """--docker_only --housekeeping_interval=10s --allow_dynamic_housekeeping=false --store_container_labels=false
    --disable_metrics=sched,process,hugetlb,cpu_topology,resctrl,memory_numa,udp,referenced_memory,tcp,advtcp,disk,percpu,accelerator"""


def threads_ms(pid):
    """CPU time by thread name."""
    times = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            name = (task / "comm").read_text().strip()
            nanos = int((task / "schedstat").read_text().split()[0])
            times[name] = times.get(name, 0) + nanos / 1e6
    return times


def engine_ms(with_shims):
    """The CPU time that Docker's own processes have used."""
    names = {"dockerd", "containerd"} | ({"containerd-shim"} if with_shims else set())
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text().strip() in names:
                total += sum(threads_ms(process.name).values())
    return total


class Subject(contextlib.ExitStack):
    """A program under measurement. A subclass has `start` and `scrape`."""

    loads_shims = False
    body = b""

    def __enter__(self):
        name = f"{rig.NAME}-{time.monotonic_ns()}"
        mounts = [""] * 2 if rig.IS_V2 else ["unified", "memory"]
        self.cpu, self.memory = (rig.TOP / mount / name for mount in mounts)
        for directory in {self.cpu, self.memory}:
            directory.mkdir()
            self.callback(directory.rmdir)
        try:
            self.start()
            # The first scrapes cost more, since they open files and define labels.
            for _ in range(3):
                self.scrape()
                time.sleep(0.6)
        except BaseException:
            self.close()
            raise
        return self

    def enter(self):
        for directory in {self.cpu, self.memory}:
            (directory / "cgroup.procs").write_text("0")

    def cpu_ms(self):
        return int((self.cpu / "cpu.stat").read_text().split()[1]) / 1e3

    def timed_scrape(self):
        started = time.perf_counter()
        self.scrape()
        elapsed = time.perf_counter() - started
        self.check()
        return elapsed * 1e3

    def check(self):
        pass

    def footprint(self):
        pids = (self.cpu / "cgroup.procs").read_text().split()
        if rig.IS_V2:
            kernel = re.search(
                r"kernel (\d+)", (self.memory / "memory.stat").read_text()
            )[1]
        else:
            kernel = (self.memory / "memory.kmem.usage_in_bytes").read_text()
        return {
            "RSS MiB": sum(rig.status_kib(pid, "VmRSS") for pid in pids) / 1024,
            "kernel MiB": int(kernel) / 2**20,
            "body MiB": len(self.body) / 2**20 or "",
            "series": rig.count_series(self.body) if self.body[:1] == b"#" else "",
        }


class Floor(Subject):
    """Only reads the containers' files, which is the least that a collector can cost."""

    def __init__(self, yardstick, ids):
        super().__init__()
        self.yardstick = yardstick
        self.ids = ids

    def start(self):
        pids = rig.output_of(
            "docker", "inspect", "--format", "{{.State.Pid}}", *self.ids
        ).split()
        paths = [
            rig.cgroup_file(pid, name)
            for name in (V2_FILES if rig.IS_V2 else V1_FILES).split()
            for pid in pids
        ]
        listing = self.enter_context(tempfile.NamedTemporaryFile("w"))
        print(
            *paths,
            *(f"/proc/{pid}/net/dev" for pid in pids),
            sep="\n",
            file=listing,
            flush=True,
        )
        self.process = self.enter_context(
            rig.answering(self.yardstick, "floor", listing.name, preexec_fn=self.enter)
        )

    def scrape(self):
        rig.ask(self.process)


class Gaugelet(Subject):
    def __init__(
        self, program, flags, encoding="identity", scraped=True, preexec_fn=None
    ):
        super().__init__()
        self.command = [program, *flags]
        self.encoding = encoding
        self.scraped = scraped
        self.prepare = preexec_fn or (lambda: None)

    def start(self):
        self.process = self.enter_context(
            rig.daemon(*self.command, preexec_fn=lambda: (self.enter(), self.prepare()))
        )
        self.collections = 0

    def scrape(self):
        if self.scraped:
            self.body = rig.get(
                self.process.port, headers={"Accept-Encoding": self.encoding}
            )

    def check(self):
        """Each scrape must be a new collection, through every plugin."""
        if self.scraped and self.encoding == "identity":
            own = self.body[self.body.index(b"\ngaugelet_plugin_up") :]
            collections = int(re.search(rb"\ngaugelet_collections_total (\d+)", own)[1])
            if collections <= self.collections or re.search(rb"plugin_up\{.*\} 0", own):
                raise RuntimeError("a scrape was not fresh and whole")
            self.collections = collections

    def stages(self):
        """Milliseconds so far. The host's stages are wall time, and the others CPU time of their threads."""
        found = re.findall(
            rb'gaugelet_stage_seconds_total\{stage="(\w+)"\} (\S+)', self.body
        )
        own = {name.decode(): float(seconds) * 1e3 for name, seconds in found}
        threads = threads_ms(self.process.pid)
        return {
            "discovery": own["discovery"],
            "reads": own["reading"],
            "parsing": own["parsing"],
            "Wasm": threads["containers"],
            "encoding": own["encoding"],
            "HTTP": threads["tokio-rt-worker"] - own["encoding"],
            "all": self.cpu_ms(),
        }


class Cadvisor(Subject):
    def __init__(self, program, containers):
        super().__init__()
        self.program = program
        self.containers = containers

    def start(self):
        # With no network but its own loopback, it can ask no cloud's metadata service.
        isolated = [
            "unshare",
            "--net",
            "sh",
            "-c",
            'ip link set lo up && exec "$@"',
            "sh",
        ]
        command = [*isolated, self.program, "--listen_ip=127.0.0.1", *TUNED.split()]
        self.process = self.enter_context(
            rig.running(*command, preexec_fn=self.enter, stderr=subprocess.DEVNULL)
        )
        while self.body.count(b"\ncontainer_memory_rss{") < self.containers:
            if self.process.poll() is not None:
                raise RuntimeError("cAdvisor has ended")
            time.sleep(2)
            with contextlib.suppress(ConnectionError):
                self.scrape()

    def scrape(self):
        with rig.network_of(self.process.pid):
            self.body = rig.get(8080)


class DockerStats(Subject):
    loads_shims = True

    def start(self):
        pass

    def scrape(self):
        rig.output_of("docker", "stats", "--no-stream", preexec_fn=self.enter)

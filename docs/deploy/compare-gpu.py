#!/usr/bin/env python3
"""Compares Gaugelet's GPU figures with nvidia-smi's, idle and under load.

It needs Python 3.8, the gaugelet binary and NVIDIA's driver, and changes no setting.
It loads every card that CUDA_VISIBLE_DEVICES allows. The exit status is 0 if all
figures agree, 1 if some differ, and 2 if they could not be compared.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import re
import select
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterator

INTERVAL_SECONDS = 1
NVML_DEADLINE_SECONDS = 10
START_TIMEOUT_SECONDS = 120
MIB = 1 << 20
FIRST_PID_NAMESPACE = "pid:[4026531836]"
PR_CAPBSET_DROP = 24
CAP_SYS_ADMIN = 21
NVML_RESULTS = {0: "SUCCESS", 3: "NOT_SUPPORTED", 4: "NO_PERMISSION", 6: "NOT_FOUND"}

# Each thread spins for 20 ms of the card's own clock.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin() {
    .reg .pred early;
    .reg .u64 start, elapsed;
    mov.u64 start, %globaltimer;
again:
    mov.u64 elapsed, %globaltimer;
    sub.u64 elapsed, elapsed, start;
    setp.lt.u64 early, elapsed, 20000000;
    @early bra again;
    ret;
}
"""


@dataclass(frozen=True)
class Field:
    """A family, and its line in `nvidia-smi -q` as a pattern over all releases."""

    family: str
    line: str
    tolerance: float = 0
    relative_tolerance: float = 0


POWER = "(GPU )?Power Readings"
MEMORY = "(Shared )?FB Memory Usage"
CARD_FIELDS = [
    Field("GPU_UTIL", "Utilization/(GPU|Gpu)", 10),
    Field("MEM_COPY_UTIL", "Utilization/Memory", 10),
    Field("ENC_UTIL", "Utilization/Encoder", 10),
    Field("DEC_UTIL", "Utilization/Decoder", 10),
    Field("GPU_TEMP", "Temperature/GPU Current Temp", 3),
    Field("MEMORY_TEMP", "Temperature/Memory Current Temp", 3),
    Field("POWER_USAGE", f"{POWER}/(Average |Instantaneous )?Power Draw", 5, 0.1),
    Field("ENFORCED_POWER_LIMIT", f"{POWER}/(Current|Enforced) Power Limit", 1),
    Field("SM_CLOCK", "Clocks/SM", 0, 0.05),
    Field("MEM_CLOCK", "Clocks/Memory", 0, 0.05),
    Field("PSTATE", "Performance State"),
    Field("PCIE_LINK_GEN", "PCI/GPU Link Info/PCIe Generation/Current"),
    Field("PCIE_LINK_WIDTH", "PCI/GPU Link Info/Link Width/Current"),
    Field("PCIE_REPLAY_COUNTER", "PCI/Replays Since Reset"),
    Field("CORRECTABLE_REMAPPED_ROWS", "Remapped Rows/Correctable Error"),
    Field("UNCORRECTABLE_REMAPPED_ROWS", "Remapped Rows/Uncorrectable Error"),
]
# Under MIG these are each instance's. nvidia-smi rounds up where Gaugelet rounds down.
MEMORY_FIELDS = [
    Field("FB_TOTAL", f"{MEMORY}/Total", 1),
    Field("FB_RESERVED", f"{MEMORY}/Reserved", 1),
    Field("FB_USED", f"{MEMORY}/Used", 2),
    Field("FB_FREE", f"{MEMORY}/Free", 2),
]


class CannotCompare(Exception):
    """Something that the comparison needs does not work."""


@dataclass
class Section:
    """Lines of `nvidia-smi -q`, each under the path of the headings above it."""

    lines: list[tuple[str, str]] = field(default_factory=list)

    def texts(self, pattern: str) -> list[str]:
        return [text for path, text in self.lines if re.fullmatch(pattern, path)]

    def numbers(self, pattern: str) -> list[float]:
        """Those of `59 C`, `16x` and `P0`. `N/A` has none."""
        found = (re.match(r"P?(\d+(\.\d+)?)", text) for text in self.texts(pattern))
        return [float(match[1]) for match in found if match]


@dataclass
class Card(Section):
    instances: list[Section] = field(default_factory=list)
    process_percent: float | None = None

    @property
    def uuid(self) -> str:
        return "".join(self.texts("GPU UUID"))

    def process_memory(self) -> list[float]:
        return self.numbers("Processes/Process ID/Used GPU Memory")


@dataclass(frozen=True)
class Series:
    family: str
    labels: dict[str, str]
    value: float


@dataclass
class Check:
    ours: float | None
    theirs: list[float]
    tolerance: float

    def agrees(self) -> bool:
        """A figure that only one side has is a difference."""
        if self.ours is None or not self.theirs:
            return self.ours is None and not self.theirs
        lowest = min(self.theirs) - self.tolerance
        return lowest <= self.ours <= max(self.theirs) + self.tolerance


def output_of(*command: str) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=START_TIMEOUT_SECONDS
    )
    if done.returncode != 0:
        said = (done.stderr or done.stdout).strip()
        raise CannotCompare(f"`{' '.join(command)}` failed: {said}")
    return done.stdout


def read_cards(nvidia_smi: str) -> list[Card]:
    cards: list[Card] = []
    headings: list[str] = []
    for line in output_of(nvidia_smi, "-q").splitlines():
        depth = (len(line) - len(line.lstrip())) // 4
        name, _, text = (part.strip() for part in line.partition(" : "))
        if depth == 0 and re.fullmatch(r"GPU \w+:\w+:\w+\.\w", name):
            cards.append(Card())
        if depth == 0 or not name or not cards:
            continue
        headings[depth - 1 :] = [name]
        if headings == ["MIG Device"] and not text:
            cards[-1].instances.append(Section())
        elif headings[0] == "MIG Device" and cards[-1].instances:
            cards[-1].instances[-1].lines.append(("/".join(headings[1:]), text))
        else:
            cards[-1].lines.append(("/".join(headings), text))
    if not cards:
        raise CannotCompare("nvidia-smi lists no card")
    return cards


def add_process_use(nvidia_smi: str, cards: list[Card]) -> None:
    """From `pmon`, whose columns begin with the card, the pid, its type and its use."""
    try:
        rows = output_of(nvidia_smi, "pmon", "-c", "1", "-s", "u").splitlines()
    except CannotCompare:
        return  # Some cards do not support it.
    for words in map(str.split, rows):
        if len(words) > 3 and words[0].isdigit() and words[3].isdigit():
            card = cards[int(words[0])]
            card.process_percent = (card.process_percent or 0) + int(words[3])


def scrape(url: str) -> list[Series]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=START_TIMEOUT_SECONDS) as reply:
        text = reply.read().decode()
    label = r'(\w+)="((?:[^"\\]|\\.)*)"'
    return [
        Series(family, dict(re.findall(label, labels)), float(value))
        for family, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)$", text, re.M)
    ]


def total(scraped: list[Series], family: str, **labels: str) -> float | None:
    """The sum of the families that match a pattern, or None if they have no series."""
    values = [
        series.value
        for series in scraped
        if re.fullmatch(family, series.family)
        and labels.items() <= series.labels.items()
    ]
    return sum(values) if values else None


def check_fields(
    fields: list[Field], sections: list[Section], scraped: list[Series], **labels: str
) -> dict[str, Check]:
    checks = {}
    for one in fields:
        if any(section.texts(one.line) for section in sections):
            theirs = [value for part in sections for value in part.numbers(one.line)]
            ours = total(scraped, f"DCGM_FI_DEV_{one.family}", **labels)
            tolerance = one.tolerance + one.relative_tolerance * max(theirs, default=0)
            checks[one.family] = Check(ours, theirs, tolerance)
    return checks


def check_processes(views: list[Card], scraped: list[Series]) -> dict[str, Check]:
    def ours(ending: str, scale: float) -> float | None:
        family = f"(container_gpu|gpu_unattributed)_{ending}"
        value = total(scraped, family, UUID=views[0].uuid)
        return None if value is None else value * scale

    memory = [sum(card.process_memory()) for card in views if card.process_memory()]
    use = [card.process_percent for card in views if card.process_percent is not None]
    checks = {}
    # Each process's memory is rounded, and each is sampled at its own moments.
    if memory:
        tolerance = 1 + len(views[0].process_memory())
        checks["processes' MiB"] = Check(
            ours("memory_used_bytes", 1 / MIB), memory, tolerance
        )
    if use:
        checks["processes' use"] = Check(ours("utilization_ratio", 100), use, 15)
    return checks


def check_card(views: list[Card], scraped: list[Series]) -> dict[str, Check]:
    """`views` are nvidia-smi's of one card, from before and after the scrape."""
    uuid = views[0].uuid
    checks = {"up": Check(total(scraped, "gpu_up", UUID=uuid), [1], 0)}
    checks.update(check_fields(CARD_FIELDS, list(views), scraped, UUID=uuid))
    if not views[0].instances:
        checks.update(check_fields(MEMORY_FIELDS, list(views), scraped, UUID=uuid))
    for instances in zip(*(card.instances for card in views)):
        number = "".join(instances[0].texts("GPU Instance ID"))
        own = check_fields(
            MEMORY_FIELDS, list(instances), scraped, UUID=uuid, GPU_I_ID=number
        )
        checks.update({f"{name} of instance {number}": own[name] for name in own})
    checks.update(check_processes(views, scraped))
    return checks


def check_load(pid: int, cards: list[Card], scraped: list[Series]) -> dict[str, Check]:
    """The load's memory must be under its cgroup, or a job or container around that."""
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    own = [Path(line.split(":", 2)[2]) for line in lines]
    around = {str(path) for cgroup in own for path in [cgroup, *cgroup.parents]}
    is_found = any(
        series.family == "container_gpu_memory_used_bytes"
        and series.labels.get("id") in around
        and series.value > 0
        for series in scraped
    )
    is_listed = any(pid in card.numbers("Processes/Process ID") for card in cards)
    if not is_listed or not sees_all_pids():
        print("  The load's cgroup is not checked, since its pid is not the host's.")
        return {}
    return {"the load is charged to its cgroup": Check(float(is_found), [1], 0)}


def sees_all_pids() -> bool:
    return os.readlink("/proc/self/ns/pid") == FIRST_PID_NAMESPACE


@dataclass
class Comparison:
    nvidia_smi: str
    url: str
    tries: int
    scrapes: list[list[Series]] = field(default_factory=list)
    differences: int = 0

    def look(self, load: int | None) -> dict[str, Check]:
        before = read_cards(self.nvidia_smi)
        add_process_use(self.nvidia_smi, before)
        time.sleep(2 * INTERVAL_SECONDS)
        scraped = scrape(self.url)
        self.scrapes.append(scraped)
        after = read_cards(self.nvidia_smi)
        checks = check_load(load, after, scraped) if load else {}
        for index, views in enumerate(zip(before, after)):
            for name, check in check_card(list(views), scraped).items():
                checks[f"GPU {index} {name}"] = check
        return checks

    def phase(self, title: str, load: int | None = None) -> None:
        """Figures move, so one that agrees in any of the tries agrees."""
        print(f"\n{title:48}{'Gaugelet':>12}  nvidia-smi")
        checks: dict[str, Check] = {}
        for _ in range(self.tries):
            agreed = {name: check for name, check in checks.items() if check.agrees()}
            checks = {**self.look(load), **agreed}
            if all(check.agrees() for check in checks.values()):
                break
        for name, check in checks.items():
            ours = "none" if check.ours is None else f"{check.ours:g}"
            theirs = ", ".join(f"{value:g}" for value in sorted(set(check.theirs)))
            verdict = "ok" if check.agrees() else "DIFFERS"
            print(f"  {verdict:8}{name:38}{ours:>12}  {theirs or 'none'}")
            self.differences += not check.agrees()


def wait_until(
    is_done: Callable[[], object], process: subprocess.Popen[bytes], what: str
) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while not is_done():
        if process.poll() is not None:
            raise CannotCompare(f"{what} ended with status {process.returncode}")
        if time.monotonic() > deadline:
            raise CannotCompare(f"{what} has not begun in {START_TIMEOUT_SECONDS} s")
        time.sleep(0.2)


def drop_sys_admin() -> None:
    """From the programs that this one starts. It fails for a user, who has none."""
    ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, ctypes.c_ulong(CAP_SYS_ADMIN), 0, 0, 0)


@contextmanager
def serving(gaugelet: str, nvml: str) -> Iterator[str]:
    """Runs a daemon of its own on loopback, and gives the URL of its metrics."""
    command = [gaugelet, "serve", "--listen=127.0.0.1:0", f"--nvml={nvml}"]
    command += [f"--{flag}=none" for flag in ["docker", "cri", "kubelet", "state-dir"]]
    command += ["--plugin=gpu", "--set=gpu.fields=state"]
    command += [f"--interval={INTERVAL_SECONDS}s"]
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        daemon = subprocess.Popen(command, stderr=file)

        def url() -> str:
            return "".join(re.findall(r" at (http://\S+/metrics)\n", log.read_text()))

        def has_sampled() -> bool:
            return bool(url()) and total(scrape(url()), "gpu_driver_up") is not None

        try:
            wait_until(has_sampled, daemon, "gaugelet's reading of the driver")
            yield url()
        finally:
            daemon.terminate()
            daemon.wait()
            print(f"\nGaugelet's log:\n{log.read_text()}", end="")


@contextmanager
def loading(cuda: str, nvidia_smi: str, idle: list[Card]) -> Iterator[int]:
    """Keeps the cards busy from a child process, and gives its pid."""

    def count(cards: list[Card]) -> int:
        return sum(len(card.texts("Processes/Process ID")) for card in cards)

    command = [sys.executable, __file__, "--role=load", f"--cuda={cuda}"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        assert child.stdout
        pipes = [child.stdout]
        wait_until(lambda: select.select(pipes, [], [], 0)[0], child, "the load")
        wait_until(
            lambda: child.poll() is None
            and count(read_cards(nvidia_smi)) > count(idle),
            child,
            "the load",
        )
        yield child.pid
        if child.poll() is not None:
            raise CannotCompare("the load ended before the comparison did")
    finally:
        child.kill()
        child.wait()


def make_load(library: str) -> None:
    """Runs in the child, until its parent is gone."""
    cuda = ctypes.CDLL(library)

    def call(name: str, *arguments: object) -> None:
        result = cuda[name](*arguments)
        if result != 0:
            raise CannotCompare(f"{name} gave CUDA's error {result}")

    def make(name: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        call(name, ctypes.byref(handle), *arguments)
        return handle

    count = ctypes.c_int()
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    kernels = []
    for ordinal in range(count.value):
        device = ctypes.c_int()
        call("cuDeviceGet", ctypes.byref(device), ordinal)
        context = make("cuDevicePrimaryCtxRetain", device)
        call("cuCtxSetCurrent", context)
        make("cuMemAlloc_v2", ctypes.c_size_t(256 * MIB))
        module = make("cuModuleLoadData", PTX)
        kernels.append((context, make("cuModuleGetFunction", module, b"spin")))
    print("ready", flush=True)
    parent = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    parent.start()
    while parent.is_alive():
        for context, kernel in kernels:
            call("cuCtxSetCurrent", context)
            call("cuLaunchKernel", kernel, 128, 1, 1, 64, 1, 1, 0, None, None, None)
        for context, _ in kernels:
            call("cuCtxSetCurrent", context)
            call("cuCtxSynchronize")


def probe(library: str, index: int, instance: int | None) -> None:
    """Runs in a child, which lacks CAP_SYS_ADMIN. Prints what NVML answers."""
    nvml = ctypes.CDLL(library)
    device = ctypes.c_void_p()
    sample = ctypes.c_void_p()
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByIndex_v2(
        index, ctypes.byref(device)
    ):
        raise CannotCompare(f"NVML does not open card {index}")
    # A sample takes 32 bytes.
    room = ctypes.c_uint(4096)
    buffer = (ctypes.c_uint64 * (4 * room.value))()
    use = nvml.nvmlDeviceGetProcessUtilization(
        device, buffer, ctypes.byref(room), ctypes.c_uint64(0)
    )
    if not hasattr(nvml, "nvmlGpmSampleAlloc"):
        gpm = 3
    elif instance is None:
        gpm = nvml.nvmlGpmSampleAlloc(ctypes.byref(sample))
        gpm = gpm or nvml.nvmlGpmSampleGet(device, sample)
    else:
        gpm = nvml.nvmlGpmSampleAlloc(ctypes.byref(sample))
        gpm = gpm or nvml.nvmlGpmMigSampleGet(device, instance, sample)
    print(*(NVML_RESULTS.get(result, f"ERROR_{result}") for result in [gpm, use]))


def answer_questions(nvml: str, cards: list[Card], scrapes: list[list[Series]]) -> None:
    of_gpm = []
    of_mig = []
    for index, card in enumerate(cards):
        command = [sys.executable, __file__, "--role=probe", f"--nvml={nvml}"]
        for instance in card.instances[:1]:
            command += [f"--instance={''.join(instance.texts('GPU Instance ID'))}"]
        gpm, use = output_of(*command, f"--card={index}").split()[-2:]
        family = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
        is_served = total(scrapes[-1], family, UUID=card.uuid) is not None
        served = "has" if is_served else "has no"
        of_gpm.append(f"GPU {index}: {gpm}, and Gaugelet {served} PROF_ series.")
        if card.instances:
            of_mig.append(f"GPU {index}: {use}.")
    family = "gaugelet_source_duration_seconds"
    longest = max(total(scraped, family, source="nvml") or 0 for scraped in scrapes)
    duration = (
        f"{longest:.3f} s for {len(cards)} here, so about {longest * 8 / len(cards):.3f} s"
        f" for eight, against a deadline of {NVML_DEADLINE_SECONDS} s."
    )
    print("\nDoes GPM answer without CAP_SYS_ADMIN?", *of_gpm, sep="\n  ")
    print("What does process utilisation give under MIG?", end="\n  ")
    print(*of_mig or ["No card here has MIG instances."], sep="\n  ")
    print("How long does a sample of the cards take?", duration, sep="\n  ")


def compare(flags: argparse.Namespace) -> int:
    cards = read_cards(flags.nvidia_smi)
    print(output_of(flags.gaugelet, "--version"), end="")
    for index, card in enumerate(cards):
        print(f"GPU {index}:", *card.texts("Product Name"), card.uuid)
    if not sees_all_pids():
        print("This is not the host's pid namespace, so some processes may be hidden.")
    drop_sys_admin()
    with serving(flags.gaugelet, flags.nvml) as url:
        comparison = Comparison(flags.nvidia_smi, url, flags.tries)
        comparison.phase("With no load of ours")
        if flags.no_load:
            answer_questions(flags.nvml, cards, comparison.scrapes)
        else:
            with loading(flags.cuda, flags.nvidia_smi, cards) as pid:
                comparison.phase("Under load", pid)
                answer_questions(flags.nvml, cards, comparison.scrapes)
    print(f"\nFigures that differ: {comparison.differences}")
    return 1 if comparison.differences else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in [
        ("--gaugelet", "gaugelet"),
        ("--nvidia-smi", "nvidia-smi"),
        ("--nvml", "libnvidia-ml.so.1"),
        ("--cuda", "libcuda.so.1"),
    ]:
        parser.add_argument(flag, default=default, metavar="FILE", help=f"[{default}]")
    parser.add_argument(
        "--no-load", action="store_true", help="compare the cards only as they are"
    )
    parser.add_argument(
        "--tries", type=int, default=5, metavar="N", help="looks at a figure [5]"
    )
    parser.add_argument("--role", help=argparse.SUPPRESS)
    parser.add_argument("--card", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--instance", type=int, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.tries < 1:
        parser.error("--tries must be at least 1")
    try:
        if flags.role == "load":
            make_load(flags.cuda)
        elif flags.role == "probe":
            probe(flags.nvml, flags.card, flags.instance)
        else:
            return compare(flags)
    except (CannotCompare, OSError, subprocess.TimeoutExpired) as error:
        print(f"compare-gpu: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())

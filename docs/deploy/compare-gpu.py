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
NVML_NOT_SUPPORTED = 3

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
    """A metric family, and a pattern for its line in any release's `nvidia-smi -q`."""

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
# Under MIG, each instance has these. nvidia-smi rounds up where Gaugelet rounds down.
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
        """Reads numbers from texts such as `59 C`, `16x` and `P0`, and skips `N/A`."""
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
    """Gaugelet's figure, and nvidia-smi's figures from before and after it."""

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
        message = (done.stderr or done.stdout).strip()
        raise CannotCompare(f"`{' '.join(command)}` failed: {message}")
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
    """Reads `pmon`, whose first columns are the card, the pid, its type and its use."""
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
    for spec in fields:
        if not any(section.texts(spec.line) for section in sections):
            continue
        theirs = [value for part in sections for value in part.numbers(spec.line)]
        ours = total(scraped, f"DCGM_FI_DEV_{spec.family}", **labels)
        tolerance = spec.tolerance + spec.relative_tolerance * max(theirs, default=0)
        checks[spec.family] = Check(ours, theirs, tolerance)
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
    """`views` has what nvidia-smi showed of one card, before and after the scrape."""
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

    def check_once(self, load: int | None) -> dict[str, Check]:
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

    def run_phase(self, title: str, load: int | None = None) -> None:
        """Figures change over time, so a figure passes if it agrees in any try."""
        print(f"\n{title:48}{'Gaugelet':>12}  nvidia-smi")
        checks: dict[str, Check] = {}
        for _ in range(self.tries):
            agreed = {name: check for name, check in checks.items() if check.agrees()}
            checks = {**self.check_once(load), **agreed}
            if all(check.agrees() for check in checks.values()):
                break
        for name, check in checks.items():
            print_check(name, check)
            if not check.agrees():
                self.differences += 1


def print_check(name: str, check: Check) -> None:
    ours = "none" if check.ours is None else f"{check.ours:g}"
    theirs = ", ".join(f"{value:g}" for value in sorted(set(check.theirs)))
    verdict = "ok" if check.agrees() else "DIFFERS"
    print(f"  {verdict:8}{name:38}{ours:>12}  {theirs or 'none'}")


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
    """Denies CAP_SYS_ADMIN to child processes. It fails harmlessly without root."""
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

    def count_processes(cards: list[Card]) -> int:
        return sum(len(card.texts("Processes/Process ID")) for card in cards)

    def is_listed() -> bool:
        if child.poll() is not None:
            return False
        return count_processes(read_cards(nvidia_smi)) > count_processes(idle)

    command = [sys.executable, __file__, "--role=load", f"--cuda={cuda}"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        assert child.stdout
        pipes = [child.stdout]
        wait_until(lambda: select.select(pipes, [], [], 0)[0], child, "the load")
        wait_until(is_listed, child, "the load")
        yield child.pid
        if child.poll() is not None:
            raise CannotCompare("the load ended before the comparison did")
    finally:
        child.kill()
        child.wait()


class Cuda:
    """CUDA's driver API, with its errors raised."""

    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)

    def call(self, name: str, *arguments: object) -> None:
        result = self.library[name](*arguments)
        if result != 0:
            raise CannotCompare(f"{name} gave CUDA's error {result}")

    def create(self, name: str, *arguments: object) -> ctypes.c_void_p:
        """Calls a function that returns a handle through its first argument."""
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle


def load_kernel(cuda: Cuda, ordinal: int) -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
    """Takes 256 MiB of a card. Returns the card's context and the spinning kernel."""
    device = ctypes.c_int()
    cuda.call("cuDeviceGet", ctypes.byref(device), ordinal)
    context = cuda.create("cuDevicePrimaryCtxRetain", device)
    cuda.call("cuCtxSetCurrent", context)
    cuda.create("cuMemAlloc_v2", ctypes.c_size_t(256 * MIB))
    module = cuda.create("cuModuleLoadData", PTX)
    return context, cuda.create("cuModuleGetFunction", module, b"spin")


def make_load(library: str) -> None:
    """Keeps every card busy. It runs in a child, until the parent closes its stdin."""
    cuda = Cuda(library)
    count = ctypes.c_int()
    cuda.call("cuInit", 0)
    cuda.call("cuDeviceGetCount", ctypes.byref(count))
    kernels = [load_kernel(cuda, ordinal) for ordinal in range(count.value)]
    print("ready", flush=True)
    stdin_reader = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    stdin_reader.start()
    grid = (128, 1, 1)
    block = (64, 1, 1)
    while stdin_reader.is_alive():
        for context, kernel in kernels:
            cuda.call("cuCtxSetCurrent", context)
            cuda.call("cuLaunchKernel", kernel, *grid, *block, 0, None, None, None)
        for context, _ in kernels:
            cuda.call("cuCtxSetCurrent", context)
            cuda.call("cuCtxSynchronize")


def try_process_use(nvml: ctypes.CDLL, device: ctypes.c_void_p) -> int:
    """Asks for each process's utilisation, and returns NVML's result."""
    capacity = ctypes.c_uint(4096)
    # A sample takes 32 bytes.
    samples = (ctypes.c_uint64 * (4 * capacity.value))()
    since = ctypes.c_uint64(0)
    call = nvml.nvmlDeviceGetProcessUtilization
    return int(call(device, samples, ctypes.byref(capacity), since))


def try_gpm(nvml: ctypes.CDLL, device: ctypes.c_void_p, instance: int | None) -> int:
    """Asks for a GPM sample of a card or a MIG instance, and returns NVML's result."""
    if not hasattr(nvml, "nvmlGpmSampleAlloc"):
        return NVML_NOT_SUPPORTED
    sample = ctypes.c_void_p()
    error = int(nvml.nvmlGpmSampleAlloc(ctypes.byref(sample)))
    if error:
        return error
    if instance is None:
        return int(nvml.nvmlGpmSampleGet(device, sample))
    return int(nvml.nvmlGpmMigSampleGet(device, instance, sample))


def probe(library: str, index: int, instance: int | None) -> None:
    """Prints what NVML answers. It runs in a child, which lacks CAP_SYS_ADMIN."""
    nvml = ctypes.CDLL(library)
    device = ctypes.c_void_p()
    get_handle = nvml.nvmlDeviceGetHandleByIndex_v2
    if nvml.nvmlInit_v2() or get_handle(index, ctypes.byref(device)):
        raise CannotCompare(f"NVML does not open card {index}")
    use = try_process_use(nvml, device)
    gpm = try_gpm(nvml, device, instance)
    print(*(NVML_RESULTS.get(result, f"ERROR_{result}") for result in [gpm, use]))


def run_probe(nvml: str, index: int, card: Card) -> list[str]:
    """Returns the two words that `probe` prints for a card, or for its first instance."""
    command = [sys.executable, __file__, "--role=probe", f"--nvml={nvml}"]
    if card.instances:
        number = "".join(card.instances[0].texts("GPU Instance ID"))
        command.append(f"--instance={number}")
    return output_of(*command, f"--card={index}").split()[-2:]


def describe_sample_time(card_count: int, scrapes: list[list[Series]]) -> str:
    family = "gaugelet_source_duration_seconds"
    longest = max(total(scraped, family, source="nvml") or 0 for scraped in scrapes)
    for_eight = longest * 8 / card_count
    return (
        f"{longest:.3f} s for {card_count} here, so about {for_eight:.3f} s"
        f" for eight, against a deadline of {NVML_DEADLINE_SECONDS} s."
    )


def print_answers(question: str, answers: list[str]) -> None:
    print(question, *answers, sep="\n  ")


def answer_questions(nvml: str, cards: list[Card], scrapes: list[list[Series]]) -> None:
    """Prints how this driver treats GPM and MIG, and how long it takes to sample."""
    gpm_answers = []
    mig_answers = []
    for index, card in enumerate(cards):
        gpm, use = run_probe(nvml, index, card)
        profiled = total(scrapes[-1], "DCGM_FI_PROF_GR_ENGINE_ACTIVE", UUID=card.uuid)
        has = "has no" if profiled is None else "has"
        gpm_answers.append(f"GPU {index}: {gpm}, and Gaugelet {has} PROF_ series.")
        if card.instances:
            mig_answers.append(f"GPU {index}: {use}.")
    print_answers("\nDoes GPM answer without CAP_SYS_ADMIN?", gpm_answers)
    print_answers(
        "What does process utilisation give under MIG?",
        mig_answers or ["No card here has MIG instances."],
    )
    print_answers(
        "How long does a sample of the cards take?",
        [describe_sample_time(len(cards), scrapes)],
    )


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
        comparison.run_phase("With no load of ours")
        if flags.no_load:
            answer_questions(flags.nvml, cards, comparison.scrapes)
        else:
            with loading(flags.cuda, flags.nvidia_smi, cards) as pid:
                comparison.run_phase("Under load", pid)
                answer_questions(flags.nvml, cards, comparison.scrapes)
    print(f"\nFigures that differ: {comparison.differences}")
    return 1 if comparison.differences else 0


def parse_flags() -> argparse.Namespace:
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
    return flags


def main() -> int:
    flags = parse_flags()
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

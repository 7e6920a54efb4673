"""Containers, cgroups and daemons for the benchmarks. Each is removed or ended on the way out."""

import contextlib
import ctypes
import http.client
import io
import os
import socket
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NAME = f"gaugelet-bench-{os.getpid()}"
TOP = Path("/sys/fs/cgroup")
IS_V2 = (TOP / "cgroup.controllers").exists()
V1_MOUNTS = ["cpu", "cpuacct", "memory", "blkio", "pids", "unified"]
MOUNTS = (
    [TOP]
    if IS_V2
    else sorted({(TOP / name).resolve() for name in V1_MOUNTS if (TOP / name).exists()})
)


def output_of(*words, **options):
    done = subprocess.run(words, check=True, stdout=subprocess.PIPE, **options)
    return done.stdout.decode().strip()


@contextlib.contextmanager
def image():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add("/bin/busybox", "sleep")
        tar.add("/bin/busybox", "busybox")
    output_of("docker", "import", "-", NAME, input=archive.getvalue())
    try:
        yield
    finally:
        output_of("docker", "rmi", NAME)


@contextlib.contextmanager
def containers(count, *options, command=("/sleep", "86400")):
    """Runs containers on the default bridge, idle by default, and yields their ids. Needs `image()`."""
    label = f"{NAME}={time.monotonic_ns()}"
    run = [
        "docker",
        "run",
        "--detach",
        "--memory",
        "64m",
        "--label",
        label,
        *options,
        NAME,
        *command,
    ]
    with ThreadPoolExecutor(4) as pool:
        try:
            yield list(pool.map(lambda _: output_of(*run), range(count)))
        finally:
            made = output_of("docker", "ps", "-aq", "--filter", f"label={label}")
            list(pool.map(lambda id: output_of("docker", "rm", "-f", id), made.split()))


@contextlib.contextmanager
def cgroups(count):
    """Makes empty cgroups that are named like containers."""
    names = [os.urandom(32).hex() for _ in range(count)]
    made = []
    try:
        for mount in MOUNTS:
            for directory in [mount / NAME] + [mount / NAME / name for name in names]:
                directory.mkdir()
                made.append(directory)
        if IS_V2:
            (TOP / NAME / "cgroup.subtree_control").write_text("+cpu +io +memory +pids")
        yield
    finally:
        for directory in reversed(made):
            directory.rmdir()


def cgroup_file(pid, name):
    """The path of a process's cgroup file, in the hierarchy that the name implies."""
    controller = "" if IS_V2 else name.split(".")[0].replace("cgroup", "")
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return f"{TOP}/{controller or ('' if IS_V2 else 'unified')}{path}/{name}"
    raise LookupError(f"no hierarchy has {name}")


@contextlib.contextmanager
def network_of(pid):
    def enter(namespace):
        if ctypes.CDLL(None).setns(namespace.fileno(), 0):
            raise OSError("cannot enter a network namespace")

    with open("/proc/self/ns/net") as own, open(f"/proc/{pid}/ns/net") as other:
        enter(other)
        try:
            yield
        finally:
            enter(own)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(port, path="/metrics", headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    with contextlib.closing(connection):
        connection.request("GET", path, headers=headers or {})
        reply = connection.getresponse()
        body = reply.read()
    if reply.status != 200:
        raise ConnectionError(f"{path} answered {reply.status}")
    return body


def count_series(body):
    return sum(not line.startswith(b"#") for line in body.splitlines())


def status_kib(pid, key):
    text = Path(f"/proc/{pid}/status").read_text()
    return int(text.split(f"{key}:")[1].split()[0])


@contextlib.contextmanager
def running(*words, **options):
    process = subprocess.Popen(words, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def answering(*words, **options):
    """Runs a program that answers each line with a line, for `ask`."""
    return running(
        *words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **options
    )


def ask(process):
    process.stdin.write(b"\n")
    return int(process.stdout.readline())


@contextlib.contextmanager
def daemon(gaugelet, *flags, **options):
    """Runs a daemon, and yields its process, with a `port`, once it is ready.

    It keeps no history unless `flags` name a state directory.
    """
    port = free_port()
    serve = ["serve", "--listen", f"127.0.0.1:{port}", "--log-level", "warn"]
    if "--state-dir" not in flags:
        serve += ["--state-dir", "none"]
    with running(gaugelet, *serve, *flags, **options) as process:
        while process.poll() is None:
            with contextlib.suppress(ConnectionError):
                get(port, "/readyz")
                break
            time.sleep(0.005)
        process.port = port
        yield process


def print_table(title, rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[title, *columns], ["---"] * (1 + len(columns))]
    for name, row in rows.items():
        cells = (row.get(column, "") for column in columns)
        lines.append([name, *map(format_cell, cells)])
    for line in lines:
        print(f"| {' | '.join(line)} |")
    print(flush=True)


def format_cell(cell):
    return f"{cell:.1f}" if isinstance(cell, float) else str(cell)

"""Makes plugins/demo/demo.recording, in the guest. It takes seven minutes:

    cargo build -p nvml-double
    tests/rigs/guest.sh python3 tests/rigs/record_demo.py target/release/gaugelet \\
        target/debug/libnvml_double.so | base64 -d >plugins/demo/demo.recording

The cgroups and processes are real. Docker and the GPUs are doubles.
"""

import base64
import hashlib
import json
import os
import socketserver
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

LABEL = (
    "Demo: a recording of a Mesos task, a PAI job on a test-double GPU, and a zombie"
)
CGROUPS = Path("/sys/fs/cgroup/docker")
GIB = 1 << 30
GPUS = [f"GPU-0000000{index}-0000-0000-0000-000000000000" for index in range(2)]
SCRIPTS = {
    "/bin/report": "while :; do dd if=/dev/zero of=out bs=64k count=16 conv=fsync; done",
    "/bin/train": "while :; do held=$held$(printf %8000s); for i in $(seq 9000); do :; done; done",
    "/bin/hang": "exec sleep 9999",
}


def job(name, user, gpu):
    return {
        "Config": {
            "Image": "pytorch:2.4",
            "Labels": {
                "team": "ml",
                "PAI_JOB_NAME": name,
                "PAI_USER_NAME": user,
                "PAI_CURRENT_TASK_ROLE_NAME": "worker",
                "GPU_ID": str(gpu),
            },
        },
        "HostConfig": {
            "DeviceRequests": [{"Capabilities": [["gpu"]], "DeviceIDs": [GPUS[gpu]]}]
        },
    }


TASK = {
    "Config": {
        "Image": "reports:1.8",
        "Labels": {"team": "finance"},
        "Env": ["MESOS_FRAMEWORK_ID=marathon-0001", "MESOS_EXECUTOR_ID=nightly-report"],
    },
    "HostConfig": {"CpuShares": 256},
}
# The name, the program, the quota, the memory limit, what Docker says, and the log.
CONTAINERS = [
    ("mesos-6f1c0d2e-3b7a-4c59-8e14-a0b1c2d3e4f5", "/bin/report", 25_000, "128M", TASK, ""),
    ("train-resnet", "/bin/train", 80_000, "64M", job("resnet", "user1", 0), "epoch 3\n"),
    ("tune-bert", "/bin/hang", "max", "256M", job("bert", "user2", 1), "USER COMMAND END\n"),
]  # fmt: skip


def start(name, program, quota, memory, reply, log):
    identity = hashlib.sha256(name.encode()).hexdigest()
    cgroup = CGROUPS / identity
    cgroup.mkdir()
    (cgroup / "cpu.max").write_text(str(quota))
    (cgroup / "memory.max").write_text(memory)
    script = f"echo 0 >{cgroup}/cgroup.procs; ip link add eth0 type dummy; {SCRIPTS[program]}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(["unshare", "--net", "sh", "-c", script], **quiet)
    state = {"Status": "running", "Running": True, "Pid": process.pid}
    return reply | {"Id": identity, "Name": f"/{name}", "State": state, "Log": log}


def serve_engine(replies):
    class Engine(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = next((one for one in replies if one["Id"] in self.path), None)
            if "/events" in self.path:
                threading.Event().wait()
            elif "/version" in self.path:
                body = json.dumps({"Version": "27.3.1", "ApiVersion": "1.47"})
            elif reply is None:
                listed = [{"Id": one["Id"], "State": "running"} for one in replies]
                body = json.dumps(listed)
            else:
                body = reply["Log"] if "/logs" in self.path else json.dumps(reply)
            head = (
                f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}"
            )
            self.wfile.write(f"{head}\r\n\r\n{body}".encode())

    server = socketserver.ThreadingUnixStreamServer("/run/docker.sock", Engine)
    server.daemon_threads = True
    # A client that leaves would otherwise be told of in the midst of the output.
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, daemon=True).start()


def card(index, percent, used, processes):
    return {
        "uuid": GPUS[index],
        "minor": index,
        "name": "Test-double GPU",
        "pci": f"00000000:0{index + 1}:00.0",
        "utilization": [percent, percent // 2],
        "memory": {"total": 40 * GIB, "used": used},
        "temperature": 31 + percent // 3,
        "power": 55_000 + 2500 * percent,
        "xids": [],
        "processes": processes,
    }


def main(gaugelet, library):
    gaugelet, library = os.path.abspath(gaugelet), os.path.abspath(library)
    os.chdir(os.environ["TMPDIR"])
    # The guest sees the files of the machine that runs it.
    Path("machine-id").write_text("0" * 32)
    subprocess.run(["mount", "--bind", "machine-id", "/etc/machine-id"], check=True)
    Path("/proc/sys/kernel/hostname").write_text("demo")
    CGROUPS.mkdir()
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu +cpuset +io +memory +pids")
    replies = [start(*container) for container in CONTAINERS]
    serve_engine(replies)
    trainer = {"pid": replies[1]["State"]["Pid"], "memory": 30 * GIB, "percent": 93}
    cards = [card(0, 93, 30 * GIB, [trainer]), card(1, 0, 0, [])]
    Path("gpus.json").write_text(json.dumps({"driver": "550.54.15", "cards": cards}))
    time.sleep(10)

    flags = "--count 13 --interval 30s --logs --env MESOS_* --docker /run/docker.sock"
    subprocess.run(
        [gaugelet, "record", "out.recording", "--label", LABEL, "--nvml", library]
        + flags.split(),
        env={"NVML_DOUBLE_SCENARIO": "gpus.json"},
        stderr=subprocess.DEVNULL,
        check=True,
    )
    print(base64.b64encode(Path("out.recording").read_bytes()).decode())


if __name__ == "__main__":
    main(*sys.argv[1:])

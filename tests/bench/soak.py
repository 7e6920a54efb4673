"""Churns cgroups and real containers under a daemon that is scraped and reloaded throughout.

soak.py GAUGELET [ROUNDS]

It needs root, Docker and an otherwise quiet machine. It fails if a scrape does, or if
anything ends above the level that it had after the first round.
"""

import os
import re
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import rig

CGROUPS_PER_ROUND = 1000
CONTAINERS_PER_ROUND = 25
# With the settings below, the daemon forgets an ended workload within this time.
SETTLING_SECONDS = 45
# Freed memory is not all given back, and the kernel frees cgroups when it likes.
SLACK = {"RSS, MiB": 1.15, "dying cgroups": 1.15}


def configure(file, generation):
    """Each generation replaces one plugin, and adds or removes another."""
    file.write_text(
        "interval = '2s'\n"
        "plugins.containers.settings.keep_last_seen = '10s'\n"
        f"plugins.mesos-stats.settings.cgroups_root = '{rig.NAME}'\n"
        f"plugins.crunchstat.limits.series = {800_000 + generation}\n"
        f"plugins.summary.enabled = {str(generation % 2 == 1).lower()}\n"
    )


def dying_cgroups():
    """Counts the cgroups that were removed and that the kernel still holds."""
    v2 = rig.TOP if rig.IS_V2 else rig.TOP / "unified"
    dying = int(
        re.search(r"dying_descendants (\d+)", (v2 / "cgroup.stat").read_text())[1]
    )
    for line in Path("/proc/cgroups").read_text().splitlines()[1:]:
        name, hierarchy, count, _ = line.split()
        if hierarchy != "0":
            dying += int(count) - sum(1 for _ in os.walk(rig.TOP / name))
    return dying


def levels(daemon):
    # The first scrape is the last to report ended workloads, so the second is measured.
    for _ in range(2):
        time.sleep(SETTLING_SECONDS / 2)
        body = rig.get(daemon.port)
    tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
    threads = sorted((task / "comm").read_text().strip() for task in tasks)
    print("threads:", *threads)
    return {
        "RSS, MiB": round(rig.status_kib(daemon.pid, "VmRSS") / 1024, 1),
        "descriptors": len(os.listdir(f"/proc/{daemon.pid}/fd")),
        "threads": len(threads),
        "series": rig.count_series(body),
        # An id stays listed for as long as anything holds its namespace.
        "network namespaces": len(rig.output_of("ip", "netns", "list-id").splitlines()),
        "dying cgroups": dying_cgroups(),
    }


def scrape_until(stop, port, outcomes):
    while not stop.wait(0.5):
        try:
            body = rig.get(port)
            is_up = b'gaugelet_plugin_up{plugin="containers"} 1' in body
            down = re.findall(rb'gaugelet_plugin_up\{plugin="(.*)"\} 0', body)
            outcomes.append(None if is_up and not down else f"down: {down}")
        except OSError as error:
            outcomes.append(str(error))


def churn(daemon, config, rounds, outcomes):
    stop = threading.Event()
    scraper = threading.Thread(target=scrape_until, args=(stop, daemon.port, outcomes))
    scraper.start()
    try:
        for number in range(rounds):
            for generation, made in [
                (2 * number + 1, rig.cgroups(CGROUPS_PER_ROUND)),
                (2 * number + 2, rig.containers(CONTAINERS_PER_ROUND)),
            ]:
                with made:
                    configure(config, generation)
                    daemon.send_signal(signal.SIGHUP)
                    time.sleep(3)
    finally:
        stop.set()
        scraper.join()


def main(gaugelet, rounds="20"):
    outcomes = []
    with tempfile.TemporaryDirectory() as directory, rig.image():
        config = Path(directory, "config.toml")
        configure(config, 0)
        with rig.daemon(gaugelet, "--config", config) as daemon:
            fresh = levels(daemon)
            churn(daemon, config, 1, outcomes)
            start = levels(daemon)
            churn(daemon, config, int(rounds) // 2, outcomes)
            half = levels(daemon)
            churn(daemon, config, (int(rounds) + 1) // 2, outcomes)
            end = levels(daemon)
    print(f"{'':20}{'fresh':>8}{'1 round':>8}{'half':>8}{'the end':>8}")
    for name in start:
        print(f"{name:20}{fresh[name]:8}{start[name]:8}{half[name]:8}{end[name]:8}")
    time.sleep(5)
    print(f"dying cgroups once the daemon has ended: {dying_cgroups()}")
    failures = [outcome for outcome in outcomes if outcome]
    print(f"{len(outcomes)} scrapes, {len(failures)} failed", *set(failures))
    grown = [name for name in start if end[name] > start[name] * SLACK.get(name, 1)]
    if grown or failures:
        sys.exit(f"failed; grown: {', '.join(grown) or 'nothing'}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Times `gaugelet run -- true` against `docker --version`, in turns.

start_up.py GAUGELET [ROUNDS]
"""

import statistics
import subprocess
import sys
import time

# Moving a process between cgroups is cheaper just after another move, which a real job rarely is.
PAUSE_SECONDS = 0.1


def milliseconds(command: list[str]) -> float:
    time.sleep(PAUSE_SECONDS)
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return (time.perf_counter() - started) * 1000


def main(gaugelet: str, rounds: str = "150") -> None:
    commands = [[gaugelet, "run", "--", "true"], ["docker", "--version"]]
    # This warms the compile cache too.
    first = subprocess.run(commands[0], check=True, capture_output=True, text=True)
    print("method:", first.stderr.split("  method")[1].split()[0])
    times = [
        [milliseconds(command) for command in commands] for _ in range(int(rounds))
    ]
    medians = []
    for command, column in zip(commands, zip(*times)):
        low, median, high = statistics.quantiles(column)
        medians.append(median)
        print(
            f"{median:6.1f} ms (quartiles {low:.1f}, {high:.1f})  {' '.join(command)}"
        )
    print(f"ratio of the medians: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Holds over 500 MiB, in state D, for ten minutes or until it is killed. Its argument is a scratch folder."""

import os
import subprocess
import sys

held = b"x" * (520 << 20)
fifo = os.path.join(sys.argv[1], "fifo")
os.mkfifo(fifo)
# A way back to the FIFO after its folder is removed. O_PATH opens neither end.
handle = os.open(fifo, os.O_PATH)
# This opens the FIFO once our end of its stdin closes, so that nothing outlives us for long.
release = subprocess.Popen(
    ["sh", "-c", f"timeout 600 cat; : 9<>/dev/fd/{handle}"],
    pass_fds=[handle],
    stdin=subprocess.PIPE,
)
# A parent waits in state D until its child execs, and this child first waits to open the FIFO.
os.posix_spawn(
    "/bin/true",
    ["true"],
    {},
    file_actions=[
        (os.POSIX_SPAWN_CLOSE, release.stdin.fileno()),
        (os.POSIX_SPAWN_OPEN, 0, fifo, os.O_RDONLY, 0),
    ],
)

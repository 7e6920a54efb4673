"""Days of history, made from the minutes that a benchmark can wait for. See docs/history-format.md."""

import contextlib
import itertools
import json
import sqlite3
import struct
import time
import zlib
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

BLOCK_FRAMES = 60
REPORTS_PER_MIB = 40


class Frame(NamedTuple):
    has_endings: int
    data: bytes


@contextlib.contextmanager
def opened(directory: Path) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(directory / "history.sqlite")) as store:
        yield store
        store.commit()


def wait_for(directory: Path, rows: str) -> None:
    for _ in range(300):
        with opened(directory) as store:
            if store.execute(f"SELECT 1 FROM {rows}").fetchone():
                return
        time.sleep(0.5)
    raise TimeoutError(f"the history has no {rows}")


def first_block(directory: Path) -> list[Frame]:
    with opened(directory) as store:
        sql = "SELECT has_endings, data FROM frames WHERE block = 1 ORDER BY id"
        return [Frame(*row) for row in store.execute(sql)]


def attributes_of(directory: Path, container: str) -> dict[str, str]:
    with opened(directory) as store:
        sql = "SELECT attributes FROM workloads WHERE instr(attributes, ?)"
        [text] = store.execute(sql, [f'["container.id","{container}"]']).fetchone()
    return dict(json.loads(text))


def usable_bytes(limit: int) -> int:
    """The daemon keeps the rest free for SQLite's log."""
    return limit - min(limit // 3, 8 << 20)


def used_bytes(store: sqlite3.Connection) -> int:
    sql = """SELECT (page_count - freelist_count) * page_size
             FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return store.execute(sql).fetchone()[0]


def add_blocks(
    store: sqlite3.Connection, block: list[Frame], count: int, period: int
) -> int:
    """Adds copies of a block, with times that lead up to now. Returns the first time."""
    step = period * 10**9
    start = time.time_ns() - count * len(block) * step
    for index, frame in zip(range(count * len(block)), itertools.cycle(block)):
        times = [start + (index + 1) * step, (index + 1) * step]
        checksum = zlib.crc32(frame.data, zlib.crc32(struct.pack("<QQ", *times)))
        first = index - index % len(block) + 1
        row = [index + 1, first, *times, frame.has_endings, checksum, frame.data]
        store.execute("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    return start


def block_bytes(directory: Path, block: list[Frame]) -> float:
    """What a block takes on disk, with its index and the unused ends of its pages."""
    copies = 20
    with opened(directory) as store, contextlib.closing(sqlite3.connect("")) as trial:
        sql = "SELECT sql FROM sqlite_schema WHERE tbl_name = 'frames'"
        for [statement] in store.execute(sql):
            trial.execute(statement)
        add_blocks(trial, block, copies, 1)
        return used_bytes(trial) / copies


def bytes_a_day(directory: Path, period: int) -> float:
    """Completes the block by repeating the frames after its first."""
    first, *others = first_block(directory)
    block = [first, *itertools.islice(itertools.cycle(others), BLOCK_FRAMES - 1)]
    return block_bytes(directory, block) * 86400 / (BLOCK_FRAMES * period)


def add_reports(store: sqlite3.Connection, count: int) -> None:
    """Replaces the reports with copies of one, which ended ten seconds apart."""
    found = store.execute("SELECT * FROM reports")
    model = dict(zip((column[0] for column in found.description), found.fetchone()))
    found.close()
    store.execute("DELETE FROM reports")
    for number in range(count):
        ended = round(time.time()) - 10 * (count - number)
        own = {"id": str(number), "name": f"job-{number}"}
        stamp = datetime.fromtimestamp(ended, timezone.utc).strftime("%FT%T.000Z")
        report = json.loads(model["report"]) | own | {"ended": stamp}
        text = json.dumps(report, separators=(",", ":"))
        row = model | own | {"number": None, "ended": ended, "report": text}
        places = ", ".join("?" * len(row))
        store.execute(f"INSERT INTO reports VALUES ({places})", list(row.values()))


def fill(directory: Path, limit: int, period: int) -> None:
    """Fills a stopped daemon's store to its limit, with copies of its first block and report."""
    block = first_block(directory)
    each = block_bytes(directory, block)
    with opened(directory) as store:
        store.execute("PRAGMA journal_mode = OFF")
        store.execute("DELETE FROM frames")
        store.execute("DELETE FROM workloads WHERE ended_frame")
        add_reports(store, REPORTS_PER_MIB * (limit >> 20))
        count = int((usable_bytes(limit) - used_bytes(store)) / each)
        start = add_blocks(store, block, count, period)
        store.execute("UPDATE workloads SET first_seen_nanos = ?", [start])
        store.execute(
            """UPDATE state SET boot_id = '', (last_frame, monotonic_nanos) =
               (SELECT id, monotonic_nanos FROM frames ORDER BY id DESC LIMIT 1)"""
        )

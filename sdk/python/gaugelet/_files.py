"""File patterns and shapes as the host has them, for the test harness."""

import re
from fnmatch import fnmatchcase
from itertools import product

from .snapshot import State

_STAT_FIELDS = """pid comm state ppid pgrp session tty_nr tpgid flags minflt cminflt majflt cmajflt
utime stime cutime cstime priority nice num_threads itrealvalue starttime vsize rss rsslim
startcode endcode startstack kstkesp kstkeip signal blocked sigignore sigcatch wchan nswap cnswap
exit_signal processor rt_priority policy delayacct_blkio_ticks guest_time cguest_time start_data
end_data start_brk arg_start arg_end env_start env_end exit_code""".split()
_PROCESS_FILES = "fdinfo io kfd limits mountstats schedstat stat status".split()


def is_file_table(table: str) -> bool:
    return table.startswith(("file:", "net:", "pid:"))


def check_name(table: str) -> None:
    """Refuses what is no plain path, and a file that no process is read for."""
    source, _, name = table.partition(":")
    path = name.removeprefix("/") if source == "file" else name
    if source == "pid":
        is_valid = name in _PROCESS_FILES or name.startswith("fdinfo:/")
    else:
        is_full = source == "net" or name.startswith("/")
        is_valid = is_full and not {"", ".", ".."} & set(path.split("/"))
    if not is_valid or "**" in name:
        raise ValueError(f"no plugin can read `{table}`")


def _alternatives(part: str) -> list[str]:
    braces = re.fullmatch(r"([^{]*)\{([^}]*)\}(.*)", part)
    if not braces:
        return [part]
    return [braces[1] + choice + braces[3] for choice in braces[2].split(",")]


def _matches(entry: str, names: tuple[str, ...]) -> bool:
    if entry == "file:*" or (entry == "pid:fdinfo" and names[0] == "pid:fdinfo:"):
        return True
    parts = entry.split("/")
    return len(parts) == len(names) and all(
        any(fnmatchcase(name, choice) for choice in _alternatives(part))
        for part, name in zip(parts, names)
    )


def is_listed(table: str, entries: list[str]) -> bool:
    """Whether a manifest's `tables` match all that `table` can."""
    listed = [entry for entry in entries if is_file_table(entry)]
    each = product(*map(_alternatives, table.split("/")))
    return all(any(_matches(entry, names) for entry in listed) for names in each)


def _split_line(line: str) -> tuple[str, str]:
    """A line's name, and the rest of it."""
    shapes = [r"([^\s=]*)=(.*)", r"(.*?):(\s.*|)", r"([A-Za-z ]*?)  (.*)", r"(\S*)(.*)"]
    found = next(filter(None, (re.fullmatch(one, line.strip()) for one in shapes)))
    return found[1].rstrip(), found[2].strip().removeprefix("=").strip()


def _is_number(word: str) -> bool:
    return bool(re.match(r"-?\d", word))


def values(table: str, text: str) -> list[tuple[str, str]]:
    """Every named value, under the key that finds it."""
    if table == "pid:stat":
        stat = re.fullmatch(r"(.*?) \((.*)\) (.*)", text, re.S)
        return (
            list(zip(_STAT_FIELDS, [stat[1], stat[2], *stat[3].split()]))
            if stat
            else []
        )
    found: list[tuple[str, str]] = []
    lines = [_split_line(line) for line in text.splitlines()]
    while lines:
        name, rest = lines.pop(0)
        words = rest.split()
        numbers = list(map(_is_number, words))
        if all("=" in word for word in words):
            pairs = [word.partition("=")[::2] for word in words]
        elif len(words) > 1 and not any(numbers) and lines and lines[0][0] == name:
            pairs = list(zip(words, lines.pop(0)[1].split()))
        elif numbers == [False, True] * (len(words) // 2):
            pairs = list(zip(words[::2], words[1::2]))
        else:
            found.append((name, words[0]))
            continue
        found += [(f"{name}.{inner}", word) for inner, word in pairs]
    return found


def cell_of(word: str) -> str | State:
    if re.fullmatch("0x[0-9a-fA-F]+", word):
        return str(int(word, 16))
    return State.UNLIMITED if word == "unlimited" else word


def _part_of(text: str, part: str) -> str | State:
    words = text.split()
    if part.isdigit() and int(part) < len(words):
        return cell_of(words[int(part)])
    whole = {
        "text": text,
        "lines": str(len(text.splitlines())),
        "count": str(len(words)),
    }
    return whole.get(part, State.ABSENT)


def get(table: str, text: str, key: str) -> str | State:
    """One key of a file."""
    name, part = key.rsplit("#", 1) if "#" in key else (key, None)
    if not name:
        return cell_of(text.strip()) if part is None else _part_of(text, part)
    for own, rest in map(_split_line, text.splitlines()):
        if own == name and table != "pid:stat":
            return _part_of(rest, part or "0")
    nested = (word for own, word in values(table, text) if own == key)
    return next(map(cell_of, nested), State.ABSENT)

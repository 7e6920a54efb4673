"""The functions of the computed quantities. The Rust SDK gives the reasons, and a test holds these to it."""

import operator
from collections.abc import Callable
from functools import reduce

from ._formula import FAILED, Value
from .snapshot import State

_PRESENT, _ABSENT, _UNLIMITED = State.PRESENT, State.ABSENT, State.UNLIMITED
_BATCH_BYTES = 64 * 4096
_DEFAULT_PERIOD_MICROS = 100_000.0


def _both(
    first: Value, second: Value, combine: Callable[[float, float], float]
) -> Value:
    for value in (first, second):
        if value[0] not in (_PRESENT, State.SHARED):
            return value
    state = _PRESENT if first[0] == second[0] == _PRESENT else State.SHARED
    return state, combine(first[1], second[1])


def _within(part: Value, whole: Value, slack: float) -> Value:
    is_above = part[1] > whole[1] + whole[1] / 8 + slack
    return FAILED if part[0] == whole[0] == _PRESENT and is_above else part


def total(*parts: Value) -> Value:
    zero: Value = (_PRESENT, 0.0)
    return reduce(lambda first, second: _both(first, second, operator.add), parts, zero)


def difference(whole: Value, part: Value) -> Value:
    return _both(whole, part, lambda first, second: max(first - second, 0.0))


def ratio(above: Value, below: Value) -> Value:
    if above[0] == _PRESENT and (below[0] == _ABSENT or below == (_PRESENT, 0.0)):
        return FAILED
    return _both(
        above, below, lambda first, second: first / second if second else float("nan")
    )


def part_of_usage(part: Value, usage: Value) -> Value:
    return _within(part, usage, _BATCH_BYTES)


def part_of_periods(part: Value, periods: Value) -> Value:
    return _within(part, periods, 1)


def part_of_swap(part: Value, swap: Value) -> Value:
    return _within(part, swap, 0)


def period(quota: Value, second: Value, third: Value) -> Value:
    if quota[0] in (_PRESENT, _UNLIMITED) and second[0] == _ABSENT:
        return _PRESENT, _DEFAULT_PERIOD_MICROS
    return second if third[0] == _ABSENT else FAILED


def kernel_memory(kernel: Value, usage: Value, usage_of_root: Value) -> Value:
    return part_of_usage(kernel, usage) if usage_of_root[0] == _ABSENT else kernel


def limit_or_ram(limit: Value, ram: Value) -> Value:
    return ram if limit[0] == _UNLIMITED else limit


def reservation(hard: Value, soft: Value) -> Value:
    if hard[0] == soft[0] == _PRESENT:
        return _PRESENT, max(hard[1], soft[1])
    return soft if hard[0] in (_PRESENT, _ABSENT) and soft[0] != _ABSENT else hard


def oom_events(kills: Value, groups: Value, is_group: Value, alarms: Value) -> Value:
    if kills[0] != _PRESENT:
        return kills
    if groups[0] == _PRESENT and groups[1] > 0:
        return groups
    if is_group != (_PRESENT, 1.0) or groups[0] not in (_PRESENT, _ABSENT):
        return kills
    is_counted = groups[0] == _ABSENT and alarms[0] == _PRESENT
    return _PRESENT, min(max(alarms[1], 1.0) if is_counted else 1.0, kills[1])

"""The parts from which `quantities` defines each figure, as the Rust SDK's `Quantity` does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from math import inf

from .plugin import Setup
from .snapshot import Measure, State

# A state, and a figure that counts only if the state is PRESENT or SHARED.
Value = tuple[State, float]
# They take a workload's number and a sub-key.
_Read = Callable[[int, str], Value]
_Finality = Callable[[int, str], bool | None]

ABSENT: Value = (State.ABSENT, 0.0)
FAILED: Value = (State.FAILED, 0.0)

# The values that a column can rightly have. A larger one has wrapped below zero.
ANY = (-inf, inf)
AMOUNT = (0.0, float(2**62))
NANOSECONDS = (0.0, float(2**64 - 1 - 2**53))


class Formula(ABC):
    _divisor = 1.0
    _is_for_root = False

    def per(self, divisor: float) -> "Formula":
        """This, divided by a constant."""
        other = copy(self)
        other._divisor *= divisor
        return other

    def for_root(self) -> "Formula":
        """This for the root cgroup, and absent for every other."""
        other = copy(self)
        other._is_for_root = True
        return other

    def __call__(self, setup: Setup) -> Measure[float]:
        read, finality = self._subscribe(setup)

        def present(workload: int, key: str) -> float | None:
            state, figure = read(workload, key)
            return figure if state == State.PRESENT else None

        def is_final(workload: int, key: str) -> bool:
            has_figure = read(workload, key)[0] in (State.PRESENT, State.UNLIMITED)
            return has_figure and bool(finality(workload, key))

        return Measure(present, lambda workload, key: read(workload, key)[0], is_final)

    def _subscribe(self, setup: Setup) -> tuple[_Read, _Finality]:
        """The finality is None where no reading of the workload's own makes the figure."""
        own_read, own_finality = self._subscribe_to_parts(setup)

        def read(workload: int, key: str) -> Value:
            if self._is_for_root and workload != setup._snapshot._root_id:
                return ABSENT
            state, figure = own_read(workload, key)
            return state, figure / self._divisor

        def finality(workload: int, key: str) -> bool | None:
            is_absent = read(workload, key)[0] == State.ABSENT
            return None if is_absent else own_finality(workload, key)

        return read, finality

    @abstractmethod
    def _subscribe_to_parts(self, setup: Setup) -> tuple[_Read, _Finality]: ...


class Column(Formula):
    """A raw column. One of a `machine:` table is the same for every workload."""

    def __init__(
        self, table: str, key: str, possible: tuple[float, float], row: str = ""
    ) -> None:
        self._table, self._key, self._possible, self._row = table, key, possible, row

    def _subscribe_to_parts(self, setup: Setup) -> tuple[_Read, _Finality]:
        reading = setup.number(self._table, self._key)
        is_of_machine = self._table.startswith("machine:")
        low, high = self._possible

        def read(workload: int, key: str) -> Value:
            place = (0 if is_of_machine else workload, self._row or key)
            state = reading._state(*place)
            if state not in (State.PRESENT, State.SHARED):
                return state, 0.0
            figure: float = reading._figure(*place)
            return FAILED if figure < low or figure >= high else (state, figure)

        def finality(workload: int, key: str) -> bool | None:
            return (
                None if is_of_machine else reading._is_final(workload, self._row or key)
            )

        return read, finality


class FirstOf(Formula):
    """One that failed is not passed over, since a change of source would show as growth."""

    def __init__(self, *choices: Formula) -> None:
        self._choices = choices

    def _subscribe_to_parts(self, setup: Setup) -> tuple[_Read, _Finality]:
        choices = [choice._subscribe(setup) for choice in self._choices]

        def choose(workload: int, key: str) -> tuple[Value, _Finality | None]:
            shared = ABSENT
            for read, finality in choices:
                value = read(workload, key)
                if value[0] not in (State.ABSENT, State.SHARED):
                    return value, finality
                if shared[0] == State.ABSENT:
                    shared = value
            return shared, None

        def is_final(workload: int, key: str) -> bool | None:
            _, finality = choose(workload, key)
            return finality(workload, key) if finality else False

        return lambda workload, key: choose(workload, key)[0], is_final


class Computed(Formula):
    """A function of others."""

    def __init__(self, rule: Callable[..., Value], *parts: Formula) -> None:
        self._rule, self._parts = rule, parts

    def _subscribe_to_parts(self, setup: Setup) -> tuple[_Read, _Finality]:
        parts = [part._subscribe(setup) for part in self._parts]

        def read(workload: int, key: str) -> Value:
            return self._rule(*(read_part(workload, key) for read_part, _ in parts))

        def finality(workload: int, key: str) -> bool | None:
            each = {is_final(workload, key) for _, is_final in parts} - {None}
            return all(each) if each else None

        return read, finality

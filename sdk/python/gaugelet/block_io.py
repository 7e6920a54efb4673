"""Block I/O by device on any cgroup version. It needs the tables `cgroup*`."""

from dataclasses import dataclass

from .plugin import Quantity, Setup
from .snapshot import Measure, Reading, Row, State, Workload

OPERATIONS = ("Read", "Write", "Sync", "Async", "Discard", "Total")
"""The kinds of I/O that the kernel counts. v2 has no `Sync`, `Async` or `Total`."""

_MAX_AMOUNT = 2**62
_V2_LETTERS = {"Read": "r", "Write": "w", "Discard": "d"}
# v1's file families, best first. Those of an I/O scheduler miss the devices that do not use it.
_V1_FILES = ("throttle.{}_recursive", "throttle.{}", "bfq.{}_recursive", "{}_recursive")

_Readings = dict[str, Reading[int]]


@dataclass(frozen=True)
class Device:
    """One workload's counters on one device."""

    row: Row
    """Its key is `MAJOR:MINOR`. Other per-device readings can be read from it."""
    _bytes: _Readings
    _operations: _Readings

    def bytes(self, operation: str) -> int | None:
        """Bytes moved."""
        return self._amount(self._bytes.get(operation))

    def operations(self, operation: str) -> int | None:
        """Requests made."""
        return self._amount(self._operations.get(operation))

    def _amount(self, reading: Reading[int] | None) -> int | None:
        amount = self.row.get(reading) if reading else None
        return amount if amount is not None and amount < _MAX_AMOUNT else None

    def _has_io(self) -> bool:
        return any(self.bytes(kind) or self.operations(kind) for kind in OPERATIONS[:2])


class BlockIo:
    """The counters of each device that a workload has used."""

    def __init__(self, setup: Setup) -> None:
        def v2(unit: str) -> _Readings:
            letters = _V2_LETTERS.items()
            return {
                kind: setup.integer("cgroup2:io.stat", letter + unit)
                for kind, letter in letters
            }

        def v1(file: str) -> _Readings:
            return {
                kind: setup.integer(f"cgroup1.blkio:blkio.{file}", kind)
                for kind in OPERATIONS
            }

        self._families = [(v2("bytes"), v2("ios"))] + [
            (v1(file.format("io_service_bytes")), v1(file.format("io_serviced")))
            for file in _V1_FILES
        ]

    def devices(self, workload: Workload) -> list[Device]:
        """All from one file family, since the families count the same I/O."""
        idle: list[Device] = []
        for moved, made in self._families:
            rows = workload.rows(moved["Read"]) or workload.rows(made["Read"])
            devices = [Device(row, moved, made) for row in rows]
            # One that failed is not passed over, since another's counters would show a false rate.
            has_failed = workload.state(moved["Read"]) == State.FAILED
            if has_failed or any(device._has_io() for device in devices):
                return devices
            idle = idle or devices
        return idle


def _io_bytes(v1_key: str, v2_key: str) -> Quantity:
    def subscribe(setup: Setup) -> Measure[float]:
        v1 = "cgroup1.blkio:blkio.throttle.io_service_bytes"
        tables = {"cgroup2:io.stat": v2_key, f"{v1}_recursive": v1_key, v1: v1_key}
        files = [
            (setup.number(table, "#lines"), setup.number(table, key))
            for table, key in tables.items()
        ]
        covered_by = setup.text("machine:disks", "covered_by")

        def read(workload: int, key: str) -> float | None:
            for lines, moved in files:
                state = lines._state(workload, key)
                if state == State.PRESENT:
                    return _sum_once(Workload(workload, {}), moved, covered_by)
                if state == State.FAILED:
                    break
            return None

        return Measure(read)

    return subscribe


def _sum_once(
    workload: Workload, moved: Reading[float], covered_by: Reading[str]
) -> float | None:
    """Leaves out each device whose I/O another device that the workload used counts too."""
    total = 0.0
    for device in workload.rows(moved):
        covering = (Row(0, device.key).get(covered_by) or "").split()
        if any(workload.row(numbers).get(moved) for numbers in covering):
            continue
        count = device.get(moved)
        if count is None or not 0 <= count < _MAX_AMOUNT:
            return None
        total += count
    return total


IO_READ_BYTES = _io_bytes("Read", "rbytes")
"""Bytes read from all devices. What passes through a stack, as under LVM, counts once."""
IO_WRITTEN_BYTES = _io_bytes("Write", "wbytes")
"""Bytes written to all devices, counted in the same way."""

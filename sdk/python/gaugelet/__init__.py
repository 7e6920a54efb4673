"""Write Gaugelet plugins in Python: subclass `Plugin`, and mark the class with `export`."""

from . import block_io, cpu, gpu, log, network, quantities, state
from .container_log import ContainerLog, Missed
from .output import Buckets, Family, Histogram, Labels, Output, Summary, WorkloadLabel
from .plugin import Plugin, Request, Response, Settings, Setup, export
from .rate import Rate
from .snapshot import Exit, Measure, Reading, Row, Snapshot, State, Workload

__all__ = [
    "Buckets",
    "ContainerLog",
    "Exit",
    "Family",
    "Histogram",
    "Labels",
    "Measure",
    "Missed",
    "Output",
    "Plugin",
    "Rate",
    "Reading",
    "Request",
    "Response",
    "Row",
    "Settings",
    "Setup",
    "Snapshot",
    "State",
    "Summary",
    "Workload",
    "WorkloadLabel",
    "block_io",
    "cpu",
    "export",
    "gpu",
    "log",
    "network",
    "quantities",
    "state",
]

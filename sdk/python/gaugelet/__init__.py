"""Write Gaugelet plugins in Python: subclass `Plugin`, and mark the class with `export`."""

from . import log, quantities, state
from .container_log import ContainerLog, Missed
from .output import Family, Histogram, Labels, Output, Summary
from .plugin import Plugin, Request, Response, Settings, Setup, export
from .snapshot import Exit, Measure, Reading, Row, Snapshot, State, Workload

__all__ = [
    "ContainerLog",
    "Exit",
    "Family",
    "Histogram",
    "Labels",
    "Measure",
    "Missed",
    "Output",
    "Plugin",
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
    "export",
    "log",
    "quantities",
    "state",
]

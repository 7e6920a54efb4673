"""Write Gaugelet plugins in Python: subclass `Plugin`, and mark the class with `export`."""

from . import log, quantities, state
from .output import Family, Histogram, Labels, Output
from .plugin import Plugin, Request, Response, Settings, Setup, export
from .snapshot import Measure, Reading, Row, Snapshot, State, Workload

__all__ = [
    "Family",
    "Histogram",
    "Labels",
    "Measure",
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
    "Workload",
    "export",
    "log",
    "quantities",
    "state",
]

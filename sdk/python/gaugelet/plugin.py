"""The class that a plugin extends, and what it is configured with."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from . import _host, _lookups
from .output import Families, Family, Histogram, Output, Summary, WorkloadLabel
from .snapshot import Measure, Reading, Snapshot

Settings = dict[str, Any]
Quantity = Callable[["Setup"], Measure[float]]


class Setup(Families):
    """Subscribes to readings and declares metric families."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def number(self, table: str, key: str = "") -> Reading[float]:
        """One raw column, such as key `anon` of table `cgroup2:memory.stat`."""
        return self._snapshot._subscribe(table, key, "f64")

    def integer(self, table: str, key: str = "") -> Reading[int]:
        """One that is never negative, with all its digits."""
        return self._snapshot._subscribe(table, key, "u64")

    def signed(self, table: str, key: str = "") -> Reading[int]:
        """One that may be negative, with all its digits."""
        return self._snapshot._subscribe(table, key, "s64")

    def text(self, table: str, key: str = "") -> Reading[str]:
        """One as text."""
        return self._snapshot._subscribe(table, key, "text")

    def measure(self, quantity: Quantity) -> Measure[float]:
        """One of `quantities`, which mean the same on every cgroup version."""
        return quantity(self)

    def attributes(self, pattern: str) -> None:
        """Asks for attributes that need a grant, such as `env.JOB_*`."""
        _host.readings.subscribe_attributes(pattern)

    def mark_fallback(self, table: str, *preferred: str) -> None:
        """Says that a table is needed only for workloads that lack one of `preferred`. Subscribe to them first."""
        for other in preferred:
            _host.readings.mark_fallback(table, other)

    def is_exported(self, family: Family | Histogram | Summary) -> bool:
        """False if the operator has left the family out, so that what only it needs can go unread."""
        return bool(_host.metrics.is_exported(family._number))

    def workload_label(self, name: str) -> WorkloadLabel:
        """Declares a label for `Output.set_label`."""
        return WorkloadLabel(_host.labelling.declare_label(name))

    def claim_prefix(self, prefix: str) -> None:
        """Makes the metric names under a prefix this plugin's, to declare with `Output.gauge` and the like."""
        _host.metrics.claim_prefix(prefix)


@dataclass
class Request:
    """A GET on one of the routes in `plugin.toml`."""

    path: str
    parameters: dict[str, str]


@dataclass
class Response:
    """The answer to a `Request`."""

    status: int
    content_type: str
    body: bytes

    def __post_init__(self) -> None:
        # Anything else would trap on its way to the host, with no word of where it came from.
        kinds = (type(self.status), type(self.content_type), type(self.body))
        if not all(map(issubclass, kinds, (int, str, bytes))):
            raise TypeError("a Response takes an int, a str and bytes")
        if not 100 <= self.status <= 599:
            raise ValueError(f"{self.status} is no HTTP status")

    @staticmethod
    def json(value: object) -> "Response":
        """A value as JSON, with the status 200."""
        return Response(200, "application/json", json.dumps(value).encode())


class Plugin(ABC):
    """One object lives until the host stops it."""

    @abstractmethod
    def __init__(self, settings: Settings, setup: Setup) -> None:
        """Subscribes and declares. An exception refuses the settings."""

    @abstractmethod
    def collect(self, snapshot: Snapshot, output: Output) -> None:
        """Reports a whole metric set. An exception withdraws the series until the next success.

        The same ended workloads and log lines then come again, so count them after all that can fail.
        """

    def respond(self, request: Request) -> Response:
        """Answers on one of its routes."""
        return Response(404, "text/plain", f"{request.path} is not served\n".encode())


P = TypeVar("P", bound=type[Plugin])
_exported: list[type[Plugin]] = []


def export(plugin: P) -> P:
    """Marks the class that the component runs."""
    _exported.append(plugin)
    return plugin


def exported() -> type[Plugin]:
    if len(_exported) != 1:
        raise RuntimeError("plugin.py must mark one class with @gaugelet.export")
    return _exported[0]


class Running:
    """Drives a plugin from the host's calls."""

    def __init__(self, plugin: type[Plugin], settings: str) -> None:
        self._snapshot, self._output = Snapshot(), Output()
        self._plugin = plugin(json.loads(settings), Setup(self._snapshot))

    def collect(self, collection: Any) -> None:
        self._snapshot._update(collection)
        try:
            self._plugin.collect(self._snapshot, self._output)
        finally:
            self._output._flush()
            _lookups.report()

    def respond(self, path: str, query: str) -> Response:
        answer = self._plugin.respond(Request(path, dict(parse_qsl(query))))
        if not isinstance(answer, Response):
            raise TypeError("`respond` must return a gaugelet.Response")
        return answer

"""Testing a plugin with plain Python, on a made-up machine."""

import inspect
import json
from pathlib import Path
from types import SimpleNamespace as Record

from . import _host
from ._made_up import Collected, Given, MadeUp
from ._manifest import Manifest
from ._test_host import Host
from .plugin import Plugin, Response, Running, Settings

__all__ = ["Collected", "Given", "Harness", "MadeUp"]

# The bits of `collection.reasons`.
_REQUEST, _TIMER, _ENDING, _STOP = 1, 2, 8, 16


class Harness:
    """A plugin, and the machine that it reads. It is granted all that its manifest asks for."""

    def __init__(
        self,
        plugin: type[Plugin],
        settings: Settings | None = None,
        manifest: str | None = None,
    ) -> None:
        """`manifest` is text that stands in for the `plugin.toml` beside the plugin's module."""
        if manifest is None:
            file = Path(inspect.getfile(plugin)).with_name("plugin.toml")
            manifest = file.read_text(encoding="utf-8-sig")
        self.machine = MadeUp(0, {}).set("machine:meminfo", "MemTotal", 16 << 20)
        self.machine.set("machine:info", "clock_ticks", 100)
        self._plugin = plugin
        self._manifest = Manifest(manifest)
        self._settings = json.dumps(self._manifest.settings(settings or {}))
        self._host = Host(self._manifest, [self.machine], None)
        self._last_id = 0
        self._nanos = 0
        self.restart()

    def grant_labels(self, pattern: str) -> None:
        """Grants the labels whose keys match, as `grants.labels` does in a config file."""
        self._manifest.granted_labels.append(pattern)

    def exclude_metrics(self, pattern: str) -> None:
        """Leaves out the families whose names match, as `metrics.exclude` does, and restarts the plugin."""
        self._manifest.excluded.append(pattern)
        self.restart()

    def cgroup(self, path: str) -> MadeUp:
        """The cgroup at this path, which is made, with those around it, if there is none."""
        if not path.startswith("/"):
            raise ValueError(f"a cgroup's path begins with `/`, and `{path}` does not")
        for known in self._host.workloads:
            if known.attributes.get("path") == path and not known.has_ended:
                return known
        attributes = {"path": path, "kind": "root"}
        if path != "/":
            parent = self.cgroup(path.rpartition("/")[0] or "/")
            attributes |= {"kind": "cgroup", "parent": str(parent.id)}
        self._last_id += 1
        attributes["uid"] = f"made-up-{self._last_id}"
        made = MadeUp(self._last_id, attributes)
        self._host.workloads.append(made)
        return made

    def container(self, name: str) -> MadeUp:
        """The running Docker container with this name, which is made if there is none."""
        identity = name.encode().hex().ljust(64, "0")
        made = self.cgroup(f"/docker/{identity}")
        made.attributes |= {
            "kind": "container",
            "container.id": identity,
            "container.name": name,
            "container.runtime": "docker",
            "container.state": "running",
        }
        return made

    def collect(self, after_seconds: float = 10) -> Collected:
        """Collects, both for a request and for the timer. Raises for a series that the host would drop."""
        return self._collect(_REQUEST | _TIMER, after_seconds)

    def collect_ending(self, after_seconds: float = 1) -> Collected:
        """Collects for nothing but an ending, as for a plugin that runs on `ending`."""
        return self._collect(_ENDING, after_seconds)

    def collect_last(self, after_seconds: float = 10) -> Collected:
        """Collects as for the timer's last tick before the daemon stops."""
        return self._collect(_TIMER | _STOP, after_seconds)

    def _collect(self, reasons: int, after_seconds: float) -> Collected:
        self._nanos += round(after_seconds * 1e9)
        host = self._connect()
        host.begin_collection(self._nanos)
        has_ending = any(one.has_ended for one in host.workloads)
        if has_ending and self._manifest.runs_on("ending"):
            reasons |= _ENDING
        now = self._nanos
        try:
            self._running.collect(
                Record(reasons=reasons, unix_nanos=now, monotonic_nanos=now)
            )
        except Exception:
            host.end_collection(has_succeeded=False)
            raise
        host.end_collection(has_succeeded=True)
        return host.collected

    def respond(self, target: str) -> Response:
        """The answer to a GET of a path, which may have a query."""
        self._connect()
        path, _, query = target.partition("?")
        return self._running.respond(path, query)

    def restart(self) -> None:
        """The plugin starts again, with only its saved state."""
        self._host = Host(self._manifest, self._host.workloads, self._host.saved)
        self._connect()
        self._running = Running(self._plugin, self._settings)

    def _connect(self) -> Host:
        _host.readings = _host.metrics = _host.logging = _host.state = self._host
        _host.labelling = self._host
        return self._host

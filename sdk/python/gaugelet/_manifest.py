"""What `plugin.toml` allows a plugin, for the test harness."""

import re
from collections.abc import Iterable
from typing import Any

import tomllib

from . import _files

# The label keys that the host gives with no grant. A final * matches any ending.
IDENTITY_LABELS = (
    "team",
    "owner",
    "app",
    "project",
    "com.docker.compose.*",
    "org.opencontainers.image.*",
    "app.kubernetes.io/*",
    "k8s-app",
    "io.kubernetes.container.name",
    "io.kubernetes.docker.type",
    "io.kubernetes.pod.name",
    "io.kubernetes.pod.namespace",
    "io.kubernetes.pod.uid",
    "io.kubernetes.sandbox.id",
    "io.cri-containerd.kind",
    "PAI_CURRENT_TASK_ROLE_NAME",
    "PAI_HOSTNAME",
    "PAI_JOB_NAME",
    "PAI_TASK_INDEX",
    "PAI_USER_NAME",
    "PAI_VIRTUAL_CLUSTER",
    "GPU_ID",
)
_RESERVED_METRICS = ("up", "ALERTS*", "scrape_*", "node_*", "kube_*")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "duration": (int, float),
    "size": (int,),
    "list": (list, tuple),
    "table": (dict,),
}


def matches(patterns: Iterable[str], text: str) -> bool:
    return any(
        text.startswith(pattern[:-1]) if pattern.endswith("*") else text == pattern
        for pattern in patterns
    )


def _seconds(text: str) -> float:
    part = r"(\d+(?:\.\d+)?) *(ms|s|m|h|d) *"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(
            f"the harness cannot read `{text}`; give seconds, or a duration such as `1m30s`"
        )
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, text))


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgtp])i?)?b?", text.lower())
    if not found:
        raise ValueError(f"`{text}` is not a size, such as `4096`, `512M` or `1.5GiB`")
    power = " kmgtp".index(found[2] or " ")
    unit: int = 1024**power
    return round(float(found[1]) * unit)


def _convert(key: str, declared: dict[str, Any], value: Any) -> Any:
    """A setting as the plugin gets it: a duration in seconds, and a size in bytes."""
    kind = declared["type"]
    if kind == "duration" and isinstance(value, str):
        value = _seconds(value)
    if kind == "size" and isinstance(value, str):
        value = _bytes(value)
    if type(value) not in _TYPES[kind]:
        raise ValueError(f"setting `{key}`: expected a {kind}, found {value!r}")
    choices = declared.get("choices")
    for item in value if kind == "list" else [value]:
        if choices and item not in choices:
            raise ValueError(f"setting `{key}`: `{item}` is not one of {choices}")
    return float(value) if kind == "duration" else value


class Manifest:
    """The plugin is granted all that it asks for."""

    def __init__(self, text: str) -> None:
        self._keys = tomllib.loads(text)
        self._asks: dict[str, Any] = self._keys.get("asks", {})
        self.excluded: list[str] = []
        self.granted_labels: list[str] = list(self._asks.get("labels", []))

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """The settings with their defaults filled in."""
        declared = self._keys.get("settings", {})
        for key in given:
            if key not in declared:
                raise ValueError(f"unknown setting `{key}`")
        defaults = {
            key: setting["default"]
            for key, setting in declared.items()
            if "default" in setting
        }
        return {
            key: _convert(key, declared[key], value)
            for key, value in (defaults | given).items()
        }

    def runs_on(self, occasion: str) -> bool:
        return occasion in self._keys.get("runs", ["request"])

    def check_table(self, table: str) -> None:
        entries = self._keys.get("tables", [])
        if _files.is_file_table(table):
            _files.check_name(table)
            is_listed = _files.is_listed(table, entries)
        else:
            is_listed = matches(entries, table)
        if not is_listed:
            raise ValueError(f"`{table}` is not among the manifest's `tables`")

    def check_metric(self, name: str) -> None:
        is_asked_for = matches(self._asks.get("metrics", []), name)
        if matches(_RESERVED_METRICS, name) and not is_asked_for:
            raise ValueError(
                f"the metric name `{name}` is reserved for other exporters"
            )

    def check_prefix(self, prefix: str) -> None:
        if not prefix and "*" not in self._asks.get("metrics", []):
            raise ValueError("declaring any metric name needs the grant of all names")
        if prefix and not re.fullmatch("(?!gaugelet_|[0-9])[a-zA-Z0-9_:]*_", prefix):
            raise ValueError(f"the prefix `{prefix}` is not a name that ends with `_`")
        self.check_metric(prefix)

    def allows_column(self, table: str, key: str) -> bool:
        if table == "docker:logs":
            return bool(self._asks.get("logs"))
        if table == "process:list" and key in ("command", "program"):
            return bool(self._asks.get("commands"))
        return table != "machine:filesystems" or "*" in self._asks.get("mounts", [])

    def shows(self, attribute: str, subscribed: list[str]) -> bool:
        """Whether a plugin that has subscribed to these patterns sees an attribute."""
        prefix, _, key = attribute.partition(".")
        if prefix == "label":
            is_asked_for = matches(self._asks.get("labels") or ["*"], key)
            is_granted = is_asked_for and matches(self.granted_labels, key)
            return is_granted or matches(IDENTITY_LABELS, key)
        asked = {
            "env": self._asks.get("env", []),
            "mount": self._asks.get("mounts", []),
            "command": ["*"] if self._asks.get("commands") else [],
        }
        if prefix not in asked:
            return True
        return matches(asked[prefix], key) and matches(subscribed, attribute)

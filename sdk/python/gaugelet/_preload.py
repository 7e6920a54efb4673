"""Loads what Python would read from files only when it is first used. A built plugin has no files."""

import _strptime  # noqa: F401 (`datetime` imports it only when it is needed)
import encodings
import importlib
import os
import pkgutil
import sys
from contextlib import suppress

# `zoneinfo` itself holds on to only a few.
_zones: list[object] = []


def load() -> None:
    """Call this once the plugin's own modules have been imported."""
    for module in pkgutil.iter_modules(encodings.__path__):
        # Some are for other systems.
        with suppress(ImportError):
            importlib.import_module(f"encodings.{module.name}")
    zoneinfo = sys.modules.get("zoneinfo")
    if zoneinfo:
        # `gaugelet plugin build` puts the machine's time zones on the path.
        zoneinfo.reset_tzpath(
            [path for path in sys.path if os.path.isfile(f"{path}/UTC")]
        )
        _zones.extend(map(zoneinfo.ZoneInfo, zoneinfo.available_timezones()))
        if not _zones:
            raise ImportError(
                "`zoneinfo` needs this machine's time zones; install the package tzdata"
            )

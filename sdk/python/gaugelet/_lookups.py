"""What a plugin looks for and never finds, for `gaugelet plugin check` to explain an empty result."""

import sys
from typing import Any

from . import _host

_MAX_LOOKUPS = 256
# Whether each was ever found, by the line that the WIT gives for it.
_found: dict[str, bool] = {}
is_on = False


def note(is_found: bool, *fields: str) -> None:
    line = "\t".join(fields)
    if line in _found or len(_found) < _MAX_LOOKUPS:
        _found[line] = is_found or _found.get(line, False)


def report() -> None:
    for line, is_found in _found.items():
        if not is_found:
            _host.metrics.emit_line("check", line)


class Attributes(dict[str, str]):
    """Notes each name that the plugin's own code asks for."""

    def get(self, name: str, default: Any = None) -> Any:
        self._note(name)
        return super().get(name, default)

    def __contains__(self, name: object) -> bool:
        self._note(str(name))
        return super().__contains__(name)

    def _note(self, name: str) -> None:
        if sys._getframe(2).f_globals.get("__package__") != __package__:
            note(super().__contains__(name), "attribute", name)

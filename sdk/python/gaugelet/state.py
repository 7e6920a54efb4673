"""State that outlives a trap, an upgrade of the plugin and a restart of the daemon."""

import json
from typing import Any

from . import _host


def load() -> Any:
    """What was last saved, or None."""
    saved = _host.state.load()
    return None if saved is None else json.loads(saved)


def save(value: object) -> None:
    """Saves a value as JSON, once the current call has returned."""
    _host.state.save(json.dumps(value).encode())

"""The imports of `plugin.wit`. `_component` fills these in for the real host, and `testing` for a made-up one."""

from typing import Any

readings: Any = None
metrics: Any = None
labelling: Any = None
logging: Any = None
state: Any = None

"""The module that `gaugelet plugin build` makes a component of."""

import traceback
from collections.abc import Callable
from typing import Any

import plugin as _users_plugin
from componentize_py_types import Err
from wit_world.exports import guest
from wit_world.imports import labelling, logging, metrics, readings, state

from gaugelet import _host, _preload, log
from gaugelet.plugin import Running, exported

_host.readings, _host.metrics = readings, metrics
_host.logging, _host.state = logging, state
_host.labelling = labelling
_preload.load()
_plugin = exported()
_running: list[Running] = []
_PROJECT = str(_users_plugin.__file__).removesuffix("plugin.py")


def _describe(error: Exception) -> str:
    if isinstance(error, Err):
        return str(error.value)
    # Walked by hand, since `traceback` would look for the source in files that are not there.
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    own = [
        f" ({file.removeprefix(_PROJECT)}, line {line})"
        for file, line in places
        if file.startswith(_PROJECT) and not file.startswith(f"{_PROJECT}gaugelet/")
    ]
    is_import = isinstance(error, ModuleNotFoundError)
    remedy = "; import it at the top of plugin.py" if is_import else ""
    return f"{type(error).__name__}: {error}{''.join(own[-1:])}{remedy}"


def _as_result(call: Callable[[], None]) -> None:
    try:
        call()
    except Exception as error:
        raise Err(_describe(error)) from None


class Guest:
    def configure(self, settings: str) -> None:
        _as_result(lambda: _running.append(Running(_plugin, settings)))

    def collect(self, collection: Any) -> None:
        _as_result(lambda: _running[0].collect(collection))

    def respond(self, path: str, query: str) -> Any:
        try:
            answer = _running[0].respond(path, query)
            return guest.Response(answer.status, answer.content_type, answer.body)
        except Exception as error:
            log.error(_describe(error))
            return guest.Response(500, "text/plain", b"the plugin failed\n")

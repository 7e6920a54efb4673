"""The module that `gaugelet plugin build` makes a component of."""

import traceback
from collections.abc import Callable
from typing import Any

import plugin as _users_plugin  # noqa: F401 (it calls `export`)
from componentize_py_types import Err
from wit_world.exports import guest
from wit_world.imports import logging, metrics, readings, state

from gaugelet import _host, log
from gaugelet.plugin import Running, exported

_host.readings, _host.metrics = readings, metrics
_host.logging, _host.state = logging, state
_plugin = exported()
_running: list[Running] = []


def _describe(error: Exception) -> str:
    if isinstance(error, Err):
        return str(error.value)
    # Walked by hand, since `traceback` would look for the source in files that are not there.
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    file = frame.f_code.co_filename.rpartition("/")[2]
    return f"{type(error).__name__}: {error} ({file}, line {line})"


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

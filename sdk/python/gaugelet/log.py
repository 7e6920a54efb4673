"""The host's log. `print` goes there too."""

from . import _host


def error(message: str) -> None:
    """The plugin cannot do its job."""
    _host.logging.log(_host.logging.Level.ERROR, message)


def warn(message: str) -> None:
    """The operator should look at something."""
    _host.logging.log(_host.logging.Level.WARN, message)


def info(message: str) -> None:
    """Worth knowing in normal running."""
    _host.logging.log(_host.logging.Level.INFO, message)


def debug(message: str) -> None:
    """Hidden unless the operator asks."""
    _host.logging.log(_host.logging.Level.DEBUG, message)

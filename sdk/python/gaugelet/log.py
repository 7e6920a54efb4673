"""The host's log. `print` goes there too."""

from . import _host


def error(message: object) -> None:
    """The plugin cannot do its job."""
    _host.logging.log(_host.logging.Level.ERROR, str(message))


def warn(message: object) -> None:
    """The operator should look at something."""
    _host.logging.log(_host.logging.Level.WARN, str(message))


def info(message: object) -> None:
    """Worth knowing in normal running."""
    _host.logging.log(_host.logging.Level.INFO, str(message))


def debug(message: object) -> None:
    """Hidden unless the operator asks."""
    _host.logging.log(_host.logging.Level.DEBUG, str(message))

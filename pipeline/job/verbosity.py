"""Messages on stderr, and how many of them are wanted.

The level of the logger "tailrace" decides: WARNING is --quiet, and DEBUG is --verbose. Only that
logger's own level counts, since the root logger's default would make every run quiet.
"""

from __future__ import annotations

import logging
import sys

_logger = logging.getLogger("tailrace")


def choose(quiet: bool, verbose: bool) -> None:
    _logger.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.NOTSET)


def is_quiet() -> bool:
    return _logger.level >= logging.WARNING


def is_verbose() -> bool:
    return _logger.level == logging.DEBUG


def announce(message: str) -> None:
    """For news of a run that is going well, which a quiet run leaves out."""
    if not is_quiet():
        alert(message)


def alert(message: str) -> None:
    """For what even a quiet run must say, because the result is not all that was asked for."""
    print(message, file=sys.stderr, flush=True)

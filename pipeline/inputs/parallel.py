"""Opening many files at once, and decoding many blocks."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tailrace.kernels.runtime.cores import usable_cores

Found = TypeVar("Found")

_THREADS = 16
_MANY = 64
_QUICK_SECONDS = 0.003
_SLACK_SECONDS = 0.1


def in_parallel(
    function: Callable[[Any], Found], items: Sequence[Any], are_likely_quick: bool = False
) -> list[Found]:
    """Maps `function` over the items, in threads unless they turn out to be quick.

    That is tried out only if there are many, or if they `are_likely_quick`. Footers in the page
    cache are pure Python to parse, and threads that fight over the interpreter's lock take twice as
    long over those as one does.
    """
    found = []
    if len(items) == 1 or len(items) >= _MANY or (items and are_likely_quick):
        found.append(function(items[0]))  # it loads what all the others need
        deadline = time.monotonic() + _SLACK_SECONDS
        while len(found) < len(items) and time.monotonic() < deadline:
            found.append(function(items[len(found)]))
            deadline += _QUICK_SECONDS
    return found + _in_threads(function, items[len(found) :], _THREADS)


def on_all_cores(function: Callable[[Any], Found], items: Sequence[Any]) -> list[Found]:
    """Maps `function` over the items in threads, for work that releases Python's lock."""
    if len(items) == 1:
        return [function(items[0])]
    return _in_threads(function, items, usable_cores())


def _in_threads(function: Callable[[Any], Found], items: Sequence[Any], count: int) -> list[Found]:
    if not items:
        return []
    threads = ThreadPoolExecutor(count, "tailrace-inputs")
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)

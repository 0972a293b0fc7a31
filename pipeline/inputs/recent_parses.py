"""Caches the parsed metadata of many small files, since parsing is much of a query over them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.storage.many_files import TOUCHED_AT
from tailrace.pipeline.inputs import recent_surveys

MOST_BYTES = 32 << 20  # this counts metadata as stored; parsed, it takes a few times as much


class _Kept(NamedTuple):
    identities: Ints
    found: Any
    nbytes: int


_kept: dict[Hashable, _Kept] = {}
_lock = freed_by_fork(threading.Lock())


def recall(key: Hashable, identities: Callable[[], Ints]) -> Any:
    """Returns what was kept, or None if the files' `ManyFiles.identities` have changed since."""
    kept = _kept.get(key)
    return kept.found if kept and np.array_equal(kept.identities, identities()) else None


def remember(key: Hashable, identities: Ints, seen_at: int, found: Any, nbytes: int) -> None:
    """Keeps `found`. `seen_at` is a time before the identities were taken and the files read.

    Files that were new then are not remembered, since they could change and keep their times.
    """
    touched_at = identities[:, TOUCHED_AT]
    is_settled = (touched_at > 0) & (touched_at <= seen_at - recent_surveys.SETTLED_NANOSECONDS)
    with _lock:
        _kept.pop(key, None)
        if is_settled.all() and 0 < nbytes <= MOST_BYTES:
            _kept[key] = _Kept(identities, found, nbytes)
            while sum(kept.nbytes for kept in _kept.values()) > MOST_BYTES:
                del _kept[next(iter(_kept))]


def forget_parses() -> None:
    with _lock:
        _kept.clear()

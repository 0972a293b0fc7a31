"""How many CPU cores this process should keep busy."""

from __future__ import annotations

import os

_share: int | None = None


def usable_cores() -> int:
    return _share or len(os.sched_getaffinity(0))


def limit_cores(share: int) -> None:
    """For a worker that shares its machine with others."""
    global _share
    if share != _share:
        import vortex

        _share = share
        vortex.set_worker_threads(share - 1)  # the calling thread works too

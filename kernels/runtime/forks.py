"""Locks that a forked process can use.

A fork copies only the thread that called it. An ordinary lock that another thread held at that
moment stays locked in the child for ever. The locks made here start out free in the child.
"""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any, TypeVar

Lock = TypeVar("Lock", bound="threading.Lock | threading.RLock | threading.Condition")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def freed_by_fork(lock: Lock) -> Lock:
    """Returns the lock, which from now on is released in every forked child."""
    _locks.add(lock)
    return lock


def _free_locks() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # the standard library treats its own locks in this way


os.register_at_fork(after_in_child=_free_locks)

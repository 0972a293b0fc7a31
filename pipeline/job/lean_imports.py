"""Making imports quicker in the command's processes, where they take most of a small job's time."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable

# dask-cuda, Numba, PyArrow and vortex-data import these if they can. Tailrace needs none of them.
_UNUSED = ("coverage", "cudf", "pandas", "pyarrow.substrait", "scipy")
_OBJECTS_PER_COLLECTION = 1_000_000
_STACK_SLOTS = 70_000


class _Hiding:
    """An import hook that fails for the unused libraries, and leaves all others to Python."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


_HIDING = _Hiding()


def hide_unused_libraries() -> None:
    """Makes those libraries look absent. Never call this in a process that runs a user's code."""
    sys.meta_path.insert(0, _HIDING)


def show_all_libraries() -> None:
    """Undoes the hiding. Call this before using Dask, whose dashboard and preloads use them."""
    if _HIDING in sys.meta_path:
        sys.meta_path.remove(_HIDING)


def collect_garbage_seldom() -> None:
    """Imports make little garbage, and looking for it takes a tenth of their time."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


def skip_numba_extensions() -> None:
    """Numba would read every installed package's metadata to find extensions. We use none."""
    from numba.core import entrypoints

    entrypoints._already_initialized = True


def with_roomy_stack(work: Callable[[], object]) -> None:
    """Calls `work` with half a megabyte of Python's frame stack already in place.

    CPython maps that stack in pieces of 16 KB, and unmaps one as soon as it is empty. Imports nest
    deeply, and a loop that happens to lie at the end of a piece makes two system calls each time
    round. One huge frame makes it map a large piece, of which the frame takes about half.
    """

    def call() -> None:
        work()

    call.__code__ = call.__code__.replace(co_stacksize=_STACK_SLOTS)
    call()

"""Keeping libraries from importing others that only a user's Python could have a use for.

PyArrow and vortex-data import pandas if they can, and dask-cuda imports cuDF. Tailrace needs
neither, so a process that runs none of the user's code can do as if they were not installed.
"""

from __future__ import annotations

import sys

_UNUSED = ("cudf", "pandas")


class _Hiding:
    def find_spec(self, name: str, *_: object) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


_HIDING = _Hiding()


def hide_unused_libraries() -> None:
    sys.meta_path.insert(0, _HIDING)


def show_all_libraries() -> None:
    """For the dashboard, whose plots can need pandas."""
    if _HIDING in sys.meta_path:
        sys.meta_path.remove(_HIDING)

"""Numba, as we use it for host code: compiled on first use and cached on disk."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(signature: str | None = None, nogil: bool = False) -> Callable[[Function], Function]:
    """Without a signature, a function is compiled again for each literal that it is called with.

    `nogil` is for long calls: after a short one, winning the lock back costs more than the call.
    """
    decorator = numba.njit(signature, cache=True, nogil=nogil, error_model="numpy")
    return cast(Callable[[Function], Function], decorator)

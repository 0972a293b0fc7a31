"""Numba, as we use it for host code: cached on disk, and without the interpreter's lock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(signature: str | None = None) -> Callable[[Function], Function]:
    """Without a signature, a function is compiled again for each literal that it is called with."""
    decorator = numba.njit(signature, cache=True, nogil=True, error_model="numpy")
    return cast(Callable[[Function], Function], decorator)

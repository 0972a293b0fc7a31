"""Numba, as we use it for host code: compiled on first use and cached on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(signature: str | None = None, nogil: bool = False) -> Callable[[Function], Function]:
    """Without a signature, a function is compiled again for each literal that it is called with.

    `nogil` is for long calls: after a short one, winning the lock back costs more than the call.
    """
    decorator = numba.njit(signature, cache=True, nogil=nogil, error_model="numpy")
    return cast(Callable[[Function], Function], decorator)


def subroutine(function: Function) -> Function:
    """For code that only compiled code calls, and that allocates nothing."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, **options)(function))


def entry_point(folder: Path) -> Callable[[Function], Function]:
    """For a long call whose subroutines and constants lie in other files under `folder`."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))

    def decorate(function: Function) -> Function:
        # Numba checks only the function's own file, but it files its cache by qualified name.
        function.__qualname__ += f"_{hashlib.sha256(sources).hexdigest()[:12]}"
        decorator = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
        return cast(Function, decorator(function))

    return decorate

"""Numba, as we use it for host code: compiled on first use and cached on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(nogil: bool = False, allocates: bool = False) -> Callable[[Function], Function]:
    """For a function whose subroutines lie in its own file.

    `nogil` is for long calls: after a short one, winning the lock back costs more than the call.
    """
    options = {"_nrt": allocates, "no_cfunc_wrapper": True}
    decorator = numba.njit(cache=True, nogil=nogil, error_model="numpy", **options)
    return cast(Callable[[Function], Function], decorator)


def subroutine(function: Function) -> Function:
    """For code that only compiled code calls, and that allocates nothing."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, **options)(function))


def shared_subroutine(function: Function) -> Function:
    """As `subroutine`, but compiled once whatever literals it is called with."""
    register_jitable(error_model="numpy", _nrt=False)(function)
    return function


def entry_point(folder: Path) -> Callable[[Function], Function]:
    """For a long call whose subroutines and constants lie in other files under `folder`."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))

    def decorate(function: Function) -> Function:
        # Numba checks only the function's own file, but it files its cache by qualified name.
        function.__qualname__ += f"_{hashlib.sha256(sources).hexdigest()[:12]}"
        decorator = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
        return cast(Function, decorator(function))

    return decorate

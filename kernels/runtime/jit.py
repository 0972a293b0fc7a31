"""Numba, as we use it for host code: compiled on first use and cached on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(nogil: bool = False, allocates: bool = False) -> Callable[[Function], Function]:
    """For a function whose subroutines lie in its own file.

    `nogil` is for long calls: after a short one, winning the lock back costs more than the call.
    """
    options = {"_nrt": allocates, "no_cfunc_wrapper": True}
    decorator = numba.njit(cache=True, nogil=nogil, error_model="numpy", **options)
    if allocates:
        return cast(Callable[[Function], Function], decorator)
    return lambda function: _quick(decorator, function)


def c_function(function: Callable[[int], int]) -> Any:
    """Compiles a C function of one word now, as `compiled` would. It has `address` and `ctypes`."""
    options = {"_nrt": False, "error_model": "numpy"}
    found = CFunc(function, ((numba.int64,), numba.int32), {}, options)
    found.enable_caching()
    _make_quick(found, function)
    found.compile()
    return found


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
        return _quick(decorator, function)

    return decorate


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without readying Numba's compiler first, which takes a third of a second.

    That is only sound for code without Numba's memory manager, which the readying starts too.
    """

    def load_overload(self, signature: object, context: object) -> object:
        return self._load_overload(signature, context)


def _quick(decorator: Callable[[Function], Any], function: Function) -> Function:
    dispatcher = decorator(function)
    _make_quick(dispatcher, function)
    return cast(Function, dispatcher)


def _make_quick(compiler: Any, function: Callable[..., Any]) -> None:
    if hasattr(FunctionCache, "_load_overload"):  # it is not part of Numba's public interface
        compiler._cache = _QuickCache(function)

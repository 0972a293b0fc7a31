"""Decorators that compile host code with Numba on first use, and cache it on disk."""

from __future__ import annotations

import contextlib
import gc
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.core.typing.templates import infer_global

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(nogil: bool = False, allocates: bool = False) -> Callable[[Function], Function]:
    """Compiles a function that Python calls, and whose subroutines are in its own file.

    Use `nogil` only for long calls: after a short one, taking the GIL back costs more than the call
    did. A function that makes arrays needs `allocates`.
    """
    options = {"cache": True, "nogil": nogil, "error_model": "numpy", "no_cfunc_wrapper": True}
    if allocates:
        return cast(Callable[[Function], Function], numba.njit(_nrt=True, **options))
    decorator = numba.njit(_nrt=False, pipeline_class=_LeanCompiler, **options)
    return lambda function: _quick(decorator, function)


def c_function(function: Callable[[int], int]) -> Any:
    """Compiles a C function of one int64 at once. The result has `address` and `ctypes`."""
    options = {"_nrt": False, "error_model": "numpy"}
    found = CFunc(function, ((numba.int64,), numba.int32), {}, options, _LeanCompiler)
    found.enable_caching()
    _make_quick(found, function)
    found.compile()
    return found


def subroutine(function: Function) -> Function:
    """Compiles a function inline. Only compiled code may call it, and it must not allocate."""
    return cast(Function, numba.njit(forceinline=True, **_SUBROUTINE)(function))


def shared_subroutine(function: Function) -> Function:
    """Works like `subroutine`, but compiles only once for all callers and literal arguments.

    Python may call it too, and then runs it as it is written.
    """
    dispatcher = numba.njit(**_SUBROUTINE)(function)
    template_for = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: template_for(
        tuple(map(numba.types.unliteral, kinds)), named
    )
    vars(function)["compiled"] = dispatcher  # its type has only a weak reference to it
    infer_global(function, numba.types.Dispatcher(dispatcher))
    return function


def entry_point(folder: Path) -> Callable[[Function], Function]:
    """Compiles a long call whose subroutines and constants are in other files under `folder`."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))

    def decorate(function: Function) -> Function:
        # Numba checks only the function's own file, but it files its cache by qualified name.
        function.__qualname__ += f"_{hashlib.sha256(sources).hexdigest()[:12]}"
        decorator = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
        return _quick(decorator, function)

    return decorate


class _LeanCompiler(Compiler):  # type: ignore[misc]
    """A faster variant of Numba's compiler, for code that does not use its memory manager.

    Numba optimises each function alone to prune its reference counts, and then the whole module.
    Such code has no counts, so the first pass is left out. That pass's name is not part of Numba's
    public interface; if it changes, compiling only takes longer.
    """

    def __init__(self, *arguments: Any) -> None:
        with _without_collecting():
            super().__init__(*arguments)

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        if state.library is None:
            state.library = state.targetctx.codegen().create_library(function.__qualname__)
            state.library.enable_object_caching()
            state.library._optimize_functions = lambda module: None
        with _without_collecting():
            return super().compile_extra(function)


_SUBROUTINE = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": _LeanCompiler,
}


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Pauses the garbage collector, which the compiler's many objects would keep busy."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """A cache that loads machine code without the slow start of Numba's compiler.

    That is only safe for code without Numba's memory manager, which is started along with it.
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

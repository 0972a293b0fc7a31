"""Decorators that compile host code with Numba on first use, and cache it on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.core.typing.templates import infer_global

Function = TypeVar("Function", bound=Callable[..., Any])
# These passes of Numba's serve `with` blocks, closures and array expressions. Lean code has none.
_NEEDLESS_PASSES = "with_lifting", "inline_closure_likes", "nopython_rewrites"


def compiled(nogil: bool = False, allocates: bool = False) -> Callable[[Function], Function]:
    """Compiles a function that Python calls, and whose subroutines are in its own file.

    Use `nogil` only for long calls: after a short one, taking the GIL back costs more than the call
    did. A function that makes arrays, or has a closure or a comprehension, needs `allocates`.
    """
    options = {"cache": True, "nogil": nogil, "error_model": "numpy", "no_cfunc_wrapper": True}
    if allocates:
        return cast(Callable[[Function], Function], numba.njit(_nrt=True, **options))
    decorator = numba.njit(_nrt=False, pipeline_class=_LeanCompiler, **options)
    return lambda function: _quick(decorator, function)


class CFunction(NamedTuple):
    """A compiled function of int64s that returns an int32, and cannot raise."""

    address: int
    call: Callable[..., int]  # other threads may run Python meanwhile
    # This keeps the interpreter's lock, since getting it back can take longer than a short call.
    call_briefly: Callable[..., int]
    owner: object  # the code lasts as long as this does


@functools.cache
def c_function(function: Callable[..., int]) -> CFunction:
    """Compiles a function when it is first asked for."""
    options, words = {"_nrt": False, "error_model": "numpy"}, function.__code__.co_argcount
    found: Any = CFunc(function, ((numba.int64,) * words, numba.int32), {}, options, _LeanCompiler)
    found.enable_caching()
    _make_quick(found, function)
    found.compile()
    holding = ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * words)
    return CFunction(found.address, found.ctypes, holding(found.address), found)


def subroutine(function: Function) -> Function:
    """Compiles a function inline. Only compiled code may call it, and it must not allocate."""
    decorator = numba.njit(forceinline=True, pipeline_class=_LeanCompiler, **_SUBROUTINE)
    return cast(Function, decorator(function))


def shared_subroutine(function: Function) -> Function:
    """Works like `subroutine`, but compiles only once for all callers and literal arguments.

    Python may call it too, and then runs it as it is written.
    """
    dispatcher = numba.njit(pipeline_class=_LinkingCompiler, **_SUBROUTINE)(function)
    template_for = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: template_for(
        tuple(map(numba.types.unliteral, kinds)), named
    )
    vars(function)["compiled"] = dispatcher  # its type has only a weak reference to it
    infer_global(function, numba.types.Dispatcher(dispatcher))
    return function


def entry_point(folder: Path) -> Callable[[Function], Function]:
    """Compiles a long call whose subroutines and constants are in other files under `folder`."""
    rename = _named_after(sorted(folder.rglob("*.py")))
    decorator = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
    return lambda function: _quick(decorator, rename(function))


def depends_on(*modules: ModuleType) -> Callable[[Function], Function]:
    """Marks a function, before it is compiled, as using those modules' subroutines or constants."""
    return _named_after([Path(cast(str, module.__file__)) for module in modules])


def _named_after(sources: Sequence[Path]) -> Callable[[Function], Function]:
    """Numba checks only a function's own file for changes, but it files its cache by name."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

    def rename(function: Function) -> Function:
        function.__qualname__ += f"_{digest[:12]}"
        return function

    return rename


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
            self._adjust(state.library)
        with _without_collecting():
            return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            item for item in pipeline.passes if item[0].name() not in _NEEDLESS_PASSES
        ]
        pipeline.finalize()
        return [pipeline]

    def _adjust(self, library: Any) -> None:
        library._optimize_functions = lambda module: None


class _LinkingCompiler(_LeanCompiler):
    """Compiles a function only as far as its callers need, which is to LLVM's IR.

    Each caller takes a copy of that. Numba would also optimise the original and make machine code
    of it, which nothing runs. If the private names that this uses change, Numba does so again.
    """

    def _adjust(self, library: Any) -> None:
        def keep_for_callers() -> None:
            copy = library._shared_module = library._final_module.clone()
            for own, linked in zip(library._final_module.functions, copy.functions, strict=True):
                if not own.is_declaration:
                    if linked.linkage.name == "external":
                        linked.linkage = "linkonce_odr"
                    own.linkage = "available_externally"  # LLVM makes no code for it

        super()._adjust(library)
        if hasattr(library, "_shared_module") and hasattr(library, "_final_module"):
            library._optimize_final_module = keep_for_callers


_SUBROUTINE = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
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

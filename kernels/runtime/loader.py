"""Turning source or binaries into modules, which stay loaded while anything uses them."""

from __future__ import annotations

import functools
import hashlib
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.kernels.runtime.compile.cache import Compiler, cached_binary
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.runtime.modules import INSTANCE_OPTION, Image, Module

Instances: TypeAlias = Sequence[Sequence[Any]]  # each is a template's name, then its arguments

MAX_BINARY_BYTES = 1 << 30
_RESIDENT_MODULES = 2048


class Loader:
    """A device's modules, so that the same source is compiled and loaded only once."""

    def __init__(self, compiler: Compiler, load: Callable[[bytes, bool], Image]) -> None:
        self._compiler, self._load = compiler, load
        self._modules: weakref.WeakValueDictionary[object, Module] = weakref.WeakValueDictionary()
        self._images: weakref.WeakValueDictionary[object, Image] = weakref.WeakValueDictionary()
        self._kept: set[Module] = set()
        self._lock = freed_by_fork(threading.RLock())
        self.resident = functools.lru_cache(_RESIDENT_MODULES)(self.compile)

    def has(self, source: str, options: tuple[str, ...]) -> bool:
        return (source, options) in self._modules

    def compile(
        self,
        source: str,
        options: Sequence[str] = (),
        constants: Mapping[str, object] = {},
        instances: Instances = (),
    ) -> Module:
        if not isinstance(source, str):
            raise UsageError(
                f"compile takes source text, and load a file; got {type(source).__name__}"
            )
        options, instances = _listed("options", options), _listed("instances", instances)
        if not all(isinstance(option, str) for option in options):
            raise UsageError(f"options must be a list of strings; got {options!r}")
        if not all(isinstance(item, tuple | list) and len(item) > 1 for item in instances):
            raise UsageError(f'instances must be like [("name", np.float32)]; got {instances!r}')
        if not isinstance(constants, Mapping):
            raise UsageError(f"constants must map names to values; got {constants!r}")
        named = [INSTANCE_OPTION + spelling.instance(name, rest) for name, *rest in instances]
        key = text, flags = spelling.with_constants(source, constants), (*options, *named)
        if (module := self._modules.get(key)) is None:

            def instantiate(wanted: str) -> Image:
                return self._compiled(text, (*options, INSTANCE_OPTION + wanted))

            module = Module(self._compiled(text, flags), constants, text, instantiate)
            with self._lock:
                module = self._modules.setdefault(key, module)
        return module

    def keep_variables(self, module: Module) -> Module:
        """Keeps a module loaded if it has global variables.

        Programs rely on `compile(source)` to give them the same variables every time.
        """
        if module.has_variables:
            self._kept.add(module)
        return module

    def load(
        self,
        code: Path | bytes,
        options: Sequence[str],
        constants: Mapping[str, object],
        instances: Instances,
    ) -> Module:
        if isinstance(code, Path):
            if code.suffix.lower() in (".cu", ".cuh"):
                return self.compile(sources.load_users(code), options, constants, instances)
            if code.suffix.lower() not in (".ptx", ".cubin"):
                raise UsageError(f"load takes a .cu, .ptx or .cubin file; got {str(code)[:200]!r}")
            code = sources.read_limited(code, MAX_BINARY_BYTES)
        if options or constants or instances:
            raise UsageError("PTX and cubins take no options, constants or instances")
        key = hashlib.sha256(code).digest()
        with self._lock:
            return self._modules.setdefault(key, Module(self._image(key, code, is_ours=False)))

    def _compiled(self, source: str, options: tuple[str, ...]) -> Image:
        if (image := self._images.get((source, options))) is None:
            with stopwatch.stage("compile"):
                binary = cached_binary(self._compiler, source, options)
                image = self._image((source, options), binary, is_ours=True)
        return image

    def _image(self, key: object, binary: bytes, is_ours: bool) -> Image:
        with self._lock:
            if (image := self._images.get(key)) is None:
                image = self._images[key] = self._load(binary, is_ours)
        return image


def _listed(name: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UsageError(f"{name} must be a list; got {given!r}")
    return tuple(given)

"""Modules: compiled code on a device, with its kernels and global variables.

An `Image` is one loaded binary. Modules, kernels and symbols refer to theirs, and it is unloaded
with the last of them.
"""

from __future__ import annotations

import functools
import json
import re
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.kernels.runtime.launch import Kernel

# A compiler that is given this option instantiates a template, and lists its symbol after the code.
INSTANCE_OPTION = "--instance="
_TRAILER = b"\0tailrace instances\0"
_VARIABLE = re.compile(
    r"(?<![^;{}()\n])[^;{}()\n]*\b(?:__device__|__constant__|__managed__|static)\b[^;{}()=]*[;={]"
)
_DECORATION = re.compile(
    r"\b(__align__|alignas|__attribute__)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\[[^][]*\]"
)


def split_options(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits compiler options into the template instances that they ask for, and the rest."""
    ours = [option for option in options if option.startswith(INSTANCE_OPTION)]
    others = [option for option in options if option not in ours]
    return [option.removeprefix(INSTANCE_OPTION) for option in ours], others


def with_symbols(binary: bytes, symbols: Mapping[str, str]) -> bytes:
    return binary + _TRAILER + json.dumps(symbols).encode() if symbols else binary


class Image(ABC):
    """A binary that a backend has loaded."""

    def __init__(self, binary: bytes) -> None:
        _, has_instances, listed = binary.rpartition(_TRAILER)
        self.instances: dict[str, str] = json.loads(listed) if has_instances else {}

    @abstractmethod
    def kernel(self, name: str) -> Kernel | None:
        """Finds a kernel by its name in the source, or by a key of `instances`."""

    @abstractmethod
    def symbol(self, name: str) -> Any | None:
        """Returns a device array over a global variable's bytes, or None if there is none."""


class Module:
    """Compiled code on a device, from which kernels and variables are taken by name."""

    def __init__(
        self,
        image: Image,
        constants: Mapping[str, object] = {},
        source: str = "",
        instantiate: Callable[[str], Image] | None = None,
    ) -> None:
        self.constants = types.MappingProxyType(dict(constants))
        self._image, self._source, self._instantiate = image, source, instantiate
        self._kernels: dict[str, Kernel] = {}
        self._apart, self._has_given_symbols = "", False

    def kernel(self, name: str, *template_arguments: object) -> Kernel:
        """Returns the `__global__` function of that name.

        For a template, give its arguments as dtypes, integers or truth values, as in
        `module.kernel("axpy", np.float32)`.

        >>> module.kernel("add").name
        'add'
        """
        if not template_arguments and isinstance(name, str) and name in self._kernels:
            return self._kernels[name]
        wanted = spelling.instance(name, template_arguments)
        if wanted not in self._kernels:
            is_new = template_arguments and wanted not in self._image.instances
            found = (self._instance(wanted) if is_new else self._image).kernel(wanted)
            if found is None:
                raise UsageError(
                    f"the module has no __global__ function {name!r}; if it is a template, "
                    "give its arguments"
                )
            self._kernels[wanted] = found
        return self._kernels[wanted]

    def symbol(self, name: str, dtype: DTypeLike = np.uint8) -> Any:
        """Returns a `__device__` or `__constant__` variable as a flat array over its memory.

        >>> device.download(module.symbol("step", np.float32)).tolist()
        [1.0]
        """
        found = self._image.symbol(spelling.instance(name))
        if found is None:
            raise UsageError(f"the module has no global variable {name!r}")
        if self._apart:
            raise _compiled_apart(self._apart)
        self._has_given_symbols = True
        try:
            if not len(found) % np.dtype(dtype).itemsize:
                return found.view(dtype)
        except (TypeError, ValueError, ZeroDivisionError):
            pass
        shown = getattr(dtype, "__name__", dtype)
        raise UsageError(f"{name} has {len(found)} bytes, which is no array of {shown}")

    @functools.cached_property
    def has_variables(self) -> bool:
        """Whether its source declares device variables that can change."""
        plain = _DECORATION.sub("", sources.without_comments(self._source))
        return any(
            "volatile" in found or not re.search(r"\bconst(expr)?\b[^*]*$", found)
            for found in _VARIABLE.findall(plain)
            if not re.search(r"\b(operator|__shared__)\b", found)
        )

    def _instance(self, wanted: str) -> Image:
        if self._instantiate is None:
            raise UsageError(f"{wanted} needs the source; in PTX or a cubin, use its mangled name")
        if self.has_variables or self._has_given_symbols:
            raise _compiled_apart(wanted)
        image, self._apart = self._instantiate(wanted), wanted
        return image


def _compiled_apart(instance: str) -> UsageError:
    return UsageError(
        f"{instance} is compiled apart, with copies of the module's global variables; "
        "list it in `instances` when you compile the module"
    )

"""Where a GPU's arrays come from: RMM's pool if someone has set one up, or else CuPy's."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import cupy


def allocator(ordinal: int) -> Callable[[int], Any] | None:
    """Returns the allocator to use, or None for CuPy's current one.

    This is decided at each call, since RMM can be set up at any time.
    """
    resources = sys.modules.get("rmm.mr")
    if not hasattr(resources, "get_per_device_resource"):  # RMM is not fully imported
        return None
    assert resources
    from rmm.allocators.cupy import rmm_cupy_allocator

    chosen: Callable[[int], Any] | None = None
    if type(resources.get_per_device_resource(ordinal)) is not resources.CudaMemoryResource:
        chosen = rmm_cupy_allocator
    elif cupy.cuda.get_allocator() is rmm_cupy_allocator:
        # Importing cuDF has put CuPy on RMM without a pool, where each array is a driver call.
        chosen = cupy.get_default_memory_pool().malloc
    return chosen


def empty(ordinal: int, shape: tuple[int, ...], dtype: Any) -> Any:
    """Allocates an uninitialised array. The GPU `ordinal` must be CuPy's current one."""
    if (allocate := allocator(ordinal)) is None:
        return cupy.ndarray(shape, dtype)
    with cupy.cuda.using_allocator(allocate):
        return cupy.ndarray(shape, dtype)

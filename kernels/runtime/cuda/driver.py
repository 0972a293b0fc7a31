"""Calls into the CUDA driver, in a device's primary context and with their errors checked."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from tailrace.kernels.errors import DeviceError, DeviceMemoryError

Status = driver.CUresult
_current = driver.cuCtxGetCurrent


def checked(result: tuple[Any, ...], what: str) -> Any:
    """Raises if a driver's call failed, and otherwise returns its output or a tuple of them."""
    if status := result[0]:
        text = driver.cuGetErrorString(status)[1] or b"no description"
        kind = DeviceMemoryError if status == Status.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise kind(f"{what} failed: {text.decode()} ({status.name})")
    return result[1] if len(result) == 2 else result[1:]


class Context:
    """A device's primary context. It is made on first use, so describing a device makes none."""

    def __init__(self, ordinal: int) -> None:
        checked(driver.cuInit(0), "starting CUDA")
        self.device = checked(driver.cuDeviceGet(ordinal), "finding the device")
        self.idle_events: dict[int, list[Any]] = defaultdict(list)  # by their flags

    @functools.cached_property
    def handle(self) -> Any:
        return checked(driver.cuDevicePrimaryCtxRetain(self.device), "making a CUDA context")

    def attribute(self, name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute(which, self.device), name))

    def attempt(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls the driver in this context, and returns the status and the outputs unchecked."""
        if _current()[1] == self.handle:
            return function(*arguments)
        checked(driver.cuCtxPushCurrent(self.handle), "entering the CUDA context")
        try:
            return function(*arguments)
        finally:
            driver.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return checked(self.attempt(function, *arguments), function.__name__)

"""Choosing a backend, and each process's one `Device` for it."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib.util
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tailrace.kernels.errors import DeviceError, require_choice
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.runtime.forks import freed_by_fork

logger = logging.getLogger(__name__)

BACKENDS = ("auto", "cuda", "cpu", "emulate")
INSTALL_HINT = "install Tailrace's cuda12 or cuda13 extra, whichever matches the driver"

_CUDA_IN_A_FORK = (
    "this process was forked from one that had started CUDA, so it cannot use a GPU. With a "
    "DataLoader, set num_workers=0, or use the data set's loader(), which needs no workers. "
    'Otherwise start the process with the "spawn" method, or give backend="cpu"'
)

_cuda_process: int | None = None  # the process that started CUDA, which no fork of it can use
_devices: dict[tuple[str, int], Device] = {}
_devices_lock = freed_by_fork(threading.Lock())
_default_gpu = contextvars.ContextVar("default_gpu", default=0)


class Choice(NamedTuple):
    """The backend that a request resolved to, and the reason, which users are shown."""

    backend: str
    reason: str


class Gpus(NamedTuple):
    """The number of visible GPUs, or 0 and the reason why none can be used."""

    visible: int
    problem: str = ""


@functools.cache
def find_gpus() -> Gpus:
    """Finds how many GPUs are usable, or why none is, without making a CUDA context."""
    global _cuda_process
    if importlib.util.find_spec("cupy") is None:
        return Gpus(0, f"CuPy is not installed; {INSTALL_HINT}")
    try:
        import cupy

        if cupy.cuda.runtime.driverGetVersion() == 0:
            return Gpus(
                0,
                "no NVIDIA driver is installed; install one of version 525 or later",
            )
        count = cupy.cuda.runtime.getDeviceCount()
        _cuda_process = os.getpid()  # counting starts the driver, and precedes any device
    except (ImportError, RuntimeError) as error:
        problem = f"CUDA found no usable GPU ({' '.join(str(error).split())})"
        if "cudaErrorInitializationError" in problem:  # another library may have started it
            problem += '; if this process is a fork of one that uses CUDA, "spawn" it instead'
        return Gpus(0, problem)
    try:
        from tailrace.kernels.runtime.compile import nvrtc

        nvrtc.version()
    except (ImportError, RuntimeError) as error:
        return Gpus(0, f"NVRTC did not load ({error}); {INSTALL_HINT}")
    problems = []
    for ordinal in range(count):
        found = cupy.cuda.runtime.getDeviceProperties(ordinal)
        problems.append(nvrtc.problem_with(found["name"].decode(), found["major"], found["minor"]))
        if not problems[-1]:
            return Gpus(count)
    return Gpus(0, problems[0] if problems else "no GPU is visible")


def listed_mig_instances() -> int:
    """How many MIG instances CUDA_VISIBLE_DEVICES names. CUDA shows a process only the first."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return len(set(names)) if all(name.startswith("MIG-") for name in names) else 0


def choose_backend(requested: str) -> Choice:
    require_choice("backend", requested, BACKENDS)
    if requested in ("cpu", "emulate"):
        return Choice(requested, "as requested")
    count, problem = find_gpus()
    if count:
        return Choice("cuda", f"{count} GPU{'s' if count > 1 else ''} found")
    if requested == "cuda":
        raise DeviceError(f"the cuda backend is unavailable: {problem}")
    return Choice("cpu", problem)


@contextlib.contextmanager
def on_gpu(ordinal: int) -> Iterator[None]:
    """Within the block, this thread's work that names no GPU goes to that one, not to the first."""
    earlier = _default_gpu.set(ordinal)
    try:
        yield
    finally:
        _default_gpu.reset(earlier)


def device_for(requested: str, gpu: int | None = None) -> Device | None:
    """Returns a backend's device, or None for `cpu`. Only `cuda` heeds the number `gpu`."""
    backend, reason = choose_backend(requested)
    if backend != "cpu":
        gpu = _default_gpu.get() if gpu is None else gpu
        return device(backend, gpu if backend == "cuda" else 0)
    if requested == "auto":
        announce_cpu(reason)
    return None


def device(backend: Literal["cuda", "emulate"] | str = "cuda", ordinal: int = 0) -> Device:
    """Returns this process's device of that number, on which you can run kernels of your own.

    "cuda" is a GPU. "emulate" runs the same CUDA source on the host, slowly, and needs a C++17
    compiler. Every call with the same arguments returns the same object.

    >>> device = tailrace.device("emulate")
    >>> device.download(device.zeros(3, np.float32)).tolist()
    [0.0, 0.0, 0.0]
    """
    require_choice("a device's backend", backend, ("cuda", "emulate"))
    if backend == "cuda" and _cuda_process not in (None, os.getpid()):
        raise DeviceError(_CUDA_IN_A_FORK)
    with _devices_lock:
        if (backend, ordinal) not in _devices:
            _devices[backend, ordinal] = _build(backend, ordinal)
        return _devices[backend, ordinal]


def describe_gpus() -> dict[str, Any]:
    """What `tailrace devices --json` prints."""
    count, problem = find_gpus()
    gpus = [device("cuda", ordinal) for ordinal in range(count)]
    return {
        "format_version": 1,
        "problem": problem or None,
        "devices": [gpu.describe() for gpu in gpus],
        "peer_access": [[gpu.can_access(peer) for peer in gpus] for gpu in gpus],
    }


def _build(backend: str, ordinal: int) -> Device:
    choose_backend(backend)
    count = find_gpus().visible if backend == "cuda" else 1
    if ordinal not in range(count):
        raise DeviceError(f"there is no {backend} device {ordinal!r}; {count} found, from 0")
    if backend == "cuda":
        from tailrace.kernels.runtime.cuda.device import CudaDevice

        return CudaDevice(ordinal)
    from tailrace.kernels.runtime.emulator.device import EmulatedDevice

    return EmulatedDevice()


@functools.cache
def announce_cpu(reason: str) -> None:
    logger.warning("Tailrace is using the cpu backend: %s", reason)

"""What a worker does about a task's faults: explain them, make room, or restart."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from distributed import get_worker

from tailrace.kernels.errors import DeviceLostError, DeviceMemoryError, TailraceError
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.usage import Usage

Found = TypeVar("Found")

# With less room than this allows, a partition would take too long to be worth waiting for.
MAX_PARTS = 1024
# Time for the task's error to reach the scheduler.
_EXIT_SECONDS = 0.5


def is_out_of_memory(error: BaseException) -> bool:
    # PyTorch's error is no MemoryError, and CUDA's own are told apart only by their text.
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or any(name in str(error) for name in ("cudaErrorMemoryAllocation", "ERROR_OUT_OF_MEMORY"))
    )


@contextlib.contextmanager
def explained(before: str = "", after: str = "") -> Iterator[None]:
    """Every error leaves as one of ours, with this around its first line."""
    try:
        yield
    except Exception as error:
        kind, text = TailraceError, str(error)
        if isinstance(error, TailraceError):
            kind = type(error)
        elif is_out_of_memory(error):
            kind, text = DeviceMemoryError, f"out of memory: {text}"
        else:
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            text = f"{type(error).__name__}: {text}\n{frames}"
        first, newline, rest = text.partition("\n")
        raise kind(f"{before} {first} {after}".strip() + newline + rest) from None


def in_parts(
    device: Device | None, rows: range, compute: Callable[[range], Found], usage: Usage
) -> list[Found]:
    """All the rows at once or, when memory runs out, halves of what did not fit."""
    done: list[Found] = []
    left, size = rows, len(rows)
    while left or not done:
        part = left[:size]
        try:
            done.append(compute(part))
            left = left[size:]
            continue
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if len(part) <= max(len(rows) // MAX_PARTS, 1):
                cause = str(error) or "out of memory"
                raise DeviceMemoryError(f"even {len(part):,} rows do not fit: {cause}") from None
        # Only here have the error's frames let go of their arrays.
        make_room(device)
        size = -(-len(part) // 2)
        usage.splits += 1
    return done


def make_room(device: Device | None) -> None:
    gc.collect()
    if device:
        device.release_memory()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def supervised(device: Device | None, task: Callable[[], Found]) -> Found:
    """Leaves the worker fit for the next task, whatever becomes of this one."""
    require_sound(device)
    try:
        with explained():
            return task()
    except TailraceError as error:
        # A new one has no frames, which would keep the task's arrays for as long as Dask keeps it.
        failure = type(error)(str(error))
    if device and (fault := device.fault()):
        first, newline, rest = str(failure).partition("\n")
        rest = rest if "Traceback" in rest else ""  # our own frames only show where it surfaced
        cause = "" if fault in first else f" ({fault})"
        _restart(f"{first}; this left the device unusable{cause}{newline * bool(rest)}{rest}")
    if is_out_of_memory(failure):
        make_room(device)
    raise failure


def require_sound(device: Device | None) -> None:
    """An earlier task, perhaps someone else's, may have ruined the context."""
    if device and (fault := device.fault()):
        if _restartable_worker():
            time.sleep(_EXIT_SECONDS)
            os._exit(1)
        _restart(f"an earlier fault has left the device unusable ({fault})")


def _restart(message: str) -> NoReturn:
    """Only a new process gets a new context. The nanny starts one when this one ends."""
    if not (worker := _restartable_worker()):
        raise DeviceLostError(f"{message}\nThe worker has no nanny, so restart it yourself")
    # CuPy complains about every object that it can no longer destroy.
    sys.unraisablehook, sys.excepthook = (lambda _: None), (lambda *_: None)
    threading.Timer(_EXIT_SECONDS, os._exit, [1]).start()
    lost = DeviceLostError(message)
    lost.restarting = worker
    raise lost


def _restartable_worker() -> str:
    """This worker's address, if it has a nanny."""
    try:
        worker = get_worker()
    except ValueError:
        return ""
    return str(worker.address) if worker.nanny else ""

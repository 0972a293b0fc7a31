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
from typing import Any, NoReturn, TypeVar

from distributed import get_worker

from tailrace.kernels.errors import DeviceLostError, DeviceMemoryError, TailraceError
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.job.usage import Usage

Found = TypeVar("Found")

# With less room than this allows, a partition would take too long to be worth waiting for.
MAX_PARTS = 1024
_SENDING_SECONDS = 0.3
_PATIENCE_SECONDS = 20
_MAX_CHARACTERS = 8000
_RESTART = "the worker has no nanny, so restart it yourself"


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
        failure = type(error)(_shortened(str(error)))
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
        if worker := _restartable_worker():
            _exit_once_heard(worker, None)
        raise DeviceLostError(
            f"an earlier fault has left the device unusable ({fault}); {_RESTART}"
        )


def _restart(message: str) -> NoReturn:
    """Only a new process gets a new context. The nanny starts one when this one ends."""
    if not (worker := _restartable_worker()):
        raise DeviceLostError(f"{message}\n{_RESTART}")
    # CuPy complains about every object that it can no longer destroy.
    sys.unraisablehook, sys.excepthook = (lambda _: None), (lambda *_: None)
    threading.Thread(target=_exit_once_heard, args=(worker, worker.get_current_task())).start()
    lost = DeviceLostError(message)
    lost.restarting = worker.address
    raise lost


def _exit_once_heard(worker: Any, key: object) -> NoReturn:
    """When the scheduler has that task's error, and all else that the worker had to say."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        is_running = getattr(worker.state.tasks.get(key), "state", None) == "executing"
        if not (is_running or worker.batched_stream.buffer):
            break
        time.sleep(_SENDING_SECONDS / 10)
    time.sleep(_SENDING_SECONDS)
    os._exit(1)


def _shortened(text: str) -> str:
    """Dask garbles a message of over 10,000 characters."""
    half = _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def _restartable_worker() -> Any:
    try:
        worker = get_worker()
    except ValueError:
        return None
    return worker if worker.nanny else None

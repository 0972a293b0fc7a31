"""What a worker does about a task's faults: make room, and notice a ruined device."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from typing import TypeVar

from tailrace.kernels.errors import DeviceLostError, DeviceMemoryError, TailraceError
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.job.usage import Usage
from tailrace.pipeline.outputs import background
from tailrace.pipeline.plan.faults import explained, is_out_of_memory

Found = TypeVar("Found")

# A partition is split into at most this many parts. More would take too long to be worth it.
MAX_PARTS = 1024
_MAX_CHARACTERS = 8000


def in_parts(
    device: Device | None, rows: range, compute: Callable[[range], Found], usage: Usage
) -> list[Found]:
    """Calls `compute` on all the rows or, whenever memory runs out, on parts of half the size."""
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
        # This is outside the handler, since the error's frames hold on to their arrays until then.
        make_room(device)
        size = -(-len(part) // 2)
        usage.splits += 1
    return done


def make_room(device: Device | None) -> None:
    background.wait_for_room(0)
    gc.collect()
    if device:
        device.release_memory()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def supervised(device: Device | None, task: Callable[[], Found]) -> Found:
    """Runs a task. After a failure the worker is fit for the next, or DeviceLostError is raised."""
    try:
        with explained():
            return task()
    except TailraceError as error:
        # A copy has no frames, which would keep the task's arrays for as long as Dask keeps the
        # error.
        failure = type(error)(_shortened(str(error)))
    background.wait_for_room(0)  # the error may end the run, and the earlier parts should count
    if device and (fault := device.fault()):
        first, newline, rest = str(failure).partition("\n")
        rest = rest if "Traceback" in rest else ""  # our own frames only show where it surfaced
        cause = "" if fault in first else f" ({fault})"
        raise DeviceLostError(
            f"{first}; this left the device unusable{cause}{newline * bool(rest)}{rest}"
        )
    if is_out_of_memory(failure):
        make_room(device)
    raise failure


def require_sound(device: Device | None) -> None:
    """Raises if an earlier task, perhaps someone else's, has ruined the device's context."""
    if device and (fault := device.fault()):
        raise DeviceLostError(f"an earlier fault has left the device unusable ({fault})")


def _shortened(text: str) -> str:
    """Cuts the middle out of a long message, since Dask garbles one of over 10,000 characters."""
    half = _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"

"""Turning whatever a step raises into one of our errors."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

from tailrace.kernels.errors import DeviceMemoryError, TailraceError


def is_out_of_memory(error: BaseException) -> bool:
    # PyTorch's error is no MemoryError, and CUDA's own are told apart only by their text.
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or any(name in str(error) for name in ("cudaErrorMemoryAllocation", "ERROR_OUT_OF_MEMORY"))
    )


@contextlib.contextmanager
def explained(before: str = "", after: str = "", if_too_large: str = "") -> Iterator[None]:
    """Re-raises any error as a TailraceError, with `before` and `after` around its first line.

    `if_too_large` is a line of advice that is added if the error says that memory ran out.
    """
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
        if kind is DeviceMemoryError and if_too_large not in text:
            text += f"\n{if_too_large}"
        first, newline, rest = text.partition("\n")
        first = first.removeprefix(f"{before} ") if before == "sql:" else first
        raise kind(f"{before} {first} {after}".strip() + newline + rest) from None

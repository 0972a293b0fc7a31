"""Operations on Arrow's bitmaps on a device. The kernels are in `bitmaps.cu`."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray

_COUNTING_THREADS = 1 << 18


def allocate(device: Device, length: int) -> DeviceArray:
    """Returns a cleared bitmap, padded to 64 bytes because cuDF reads whole words."""
    return device.zeros(-(-length // 512) * 64)


def count_set(device: Device, bits: DeviceArray, length: int) -> int:
    count = device.zeros(1, np.uint64)
    threads = min(-(-length // 8), _COUNTING_THREADS)
    _launch(device, "count_set", threads, bits, np.uint64(length), count)
    return int(device.download(count)[0])


def intersect(
    device: Device, length: int, inner: DeviceArray | None, outer: DeviceArray | None, repeat: int
) -> DeviceArray | None:
    """Returns the bitmap of `inner[i] and outer[i // repeat]`. None stands for all set."""
    if outer is None:
        return inner
    out = allocate(device, length)
    arguments = np.uint64(0) if inner is None else inner, outer, np.uint64(repeat)
    _launch(device, "intersect", -(-length // 8), *arguments, np.uint64(length), out)
    return out


def unpack(device: Device, bits: DeviceArray, length: int) -> DeviceArray:
    out = device.empty(length)
    _launch(device, "unpack", length, bits, np.uint64(length), out)
    return out


def pack(device: Device, values: DeviceArray, length: int) -> DeviceArray:
    """Packs an array that has a byte for each value into a bitmap."""
    out = allocate(device, length)
    _launch(device, "pack", length, values, np.uint64(length), out)
    return out


def append(
    device: Device, out: DeviceArray, at: int, bits: DeviceArray | None, length: int
) -> None:
    """Writes `bits` from bit `at` of `out`, which must be clear there. None stands for all set."""
    arguments = np.uint64(0) if bits is None else bits, np.uint64(length), out, np.uint64(at)
    _launch(device, "append", length + at % 32, *arguments)


def fill_unset(
    device: Device, values: DeviceArray, validity: DeviceArray, length: int, fill: np.generic
) -> DeviceArray:
    """Returns a copy of `values` with `fill` where `validity` is unset. Bools are a bitmap."""
    count, width = (-(-length // 8), 0) if fill.dtype == np.bool_ else (length, fill.itemsize)
    out = device.empty(values.nbytes)
    fill_bits = np.uint64(int.from_bytes(fill.tobytes(), "little"))
    arguments = values, validity, np.uint64(count), np.uint32(width), fill_bits, out
    _launch(device, "fill_unset", count, *arguments)
    return out


def _launch(device: Device, name: str, threads: int, *arguments: object) -> None:
    if threads:
        kernel = device.resident(sources.load("columns/bitmaps.cu")).kernel(name)
        kernel.launch(*arguments, elements=threads)

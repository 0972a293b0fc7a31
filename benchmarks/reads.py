"""From a file to decoded columns, beside the floor and the peers. Opening and planning count."""

import contextlib
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pyarrow.parquet as pq
from figures import Figure, milliseconds
from tables import check, with_vortex

import tailrace
from tailrace.kernels.decode.device_read import DecodeRequest, DryRead
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.vortex.chunks import VortexChunks
from tailrace.kernels.vortex.container import contents
from tailrace.kernels.vortex.container.file import VortexFile

OURS, FLOOR, FILE = "Tailrace to the GPU", "the floor", "the file"
PEERS = "vortex-data to the host", "vortex-data, then uploaded", "PyArrow's Parquet to the host"
PLAIN_PIECE_BYTES = 8 << 20


def measure(device, tables):
    yield bus(device)
    for name in (tables.lineitem, tables.tenth, "weather", "embeddings", "flights"):
        yield from compare(device, name, tables.path(name), tables.path(name, ".parquet"))
        device.release_memory()


def bus(device):
    pinned, target = device.pinned(256 << 20), device.empty(256 << 20)
    rate = pinned.nbytes / milliseconds(device, lambda: device.copy_async(target, pinned), 5) / 1e6
    return Figure("pinned memory to the device", "the bus", rate, "GB/s")


def compare(device, name, path, parquet):
    table, gigabytes = tailrace.read(path, backend="cuda"), path.stat().st_size / 1e9
    check(table, path)
    size = f"{len(table):,} rows, {table.nbytes / 1e6:,.0f} MB decoded"
    yield Figure(name, FILE, 1000 * gigabytes, "MB", size)
    yield Figure(name, "launches", table.report.launches, "")
    del table

    def read():
        return tailrace.read(path, backend="cuda")

    works = read, remembering_no_metadata()(read), lambda: upload_only(device, path)
    ours, first, floor = in_turns(device, works, 7 if gigabytes > 0.1 else 35, 3)
    note = f"{ours / floor:.2f} of the floor, {ours / gigabytes:,.0f} ms/GB"
    yield Figure(name, OURS, ours, "ms", note)
    note = f"{first / floor:.2f} of the floor"
    yield Figure(name, "the same, with no metadata remembered", first, "ms", note)
    yield Figure(name, FLOOR, floor, "ms", f"{1000 * gigabytes / floor:.1f} GB/s")
    with ThreadPoolExecutor(usable_cores()) as threads:
        plain = PlainUpload(device, threads)
        found = milliseconds(device, lambda: plain(path), 5, 2)
    yield Figure(name, "undecoded, by Python's threads", found, "ms")

    on_host = (lambda: with_vortex(path)), (lambda: tailrace.read(path, backend="cpu"))
    theirs, cpu = in_turns(device, on_host, 3 if gigabytes > 0.2 else 7, 1)
    yield Figure(name, PEERS[0], theirs, "ms", f"{theirs / ours:,.1f} times Tailrace's")
    yield Figure(name, "Tailrace's cpu backend", cpu, "ms", f"{cpu / theirs:.2f} of vortex-data's")

    contenders = {
        PEERS[1]: (lambda: uploaded(with_vortex(path)), *((1, 0) if gigabytes > 0.1 else (5, 1))),
        PEERS[2]: (lambda: pq.read_table(parquet), 3, 0),
    }
    for by, (work, *rounds) in contenders.items():
        found = milliseconds(device, work, *rounds)
        yield Figure(name, by, found, "ms", f"{found / ours:,.1f} times Tailrace's")

    planning = statistics.median(planning_milliseconds(path) for _ in range(7))
    yield Figure(name, "planning, CPU time", planning, "ms", f"{planning / gigabytes:,.0f} ms/GB")
    yield Figure(name, "device memory beyond the output", extra_memory(path) / 2**20, "MiB")


def in_turns(device, works, turns, repeats):
    """Each one's median, since the host's speed drifts. Every turn starts with a warm-up."""
    times = [[milliseconds(device, work, repeats) for work in works] for _ in range(turns)]
    return map(statistics.median, zip(*times, strict=True))


@contextlib.contextmanager
def remembering_no_metadata():
    """Every file is then new to the process, though its encodings are not."""
    usual, contents.MOST_REMEMBERED_BYTES = contents.MOST_REMEMBERED_BYTES, 0
    try:
        yield
    finally:
        contents.MOST_REMEMBERED_BYTES = usual


def upload_only(device, path):
    """The whole file in one sweep, as fast as we know how."""
    with open(path, "rb") as file:
        target = device.empty(os.fstat(file.fileno()).st_size)
        ranges = np.array([[0, 0, len(target)]])
        device.staging.prepare(target, file.fileno(), ranges).send().finish()
    return target


class PlainUpload:
    """Each thread reads a piece into pinned memory, and uploads it."""

    def __init__(self, device, threads):
        self._device, self._threads, self._own = device, threads, threading.local()

    def __call__(self, path):
        device, own = self._device, self._own

        def send(at):
            if not vars(own):
                own.buffer, own.stream = device.pinned(PLAIN_PIECE_BYTES), device.stream(0, True)
            count = os.preadv(file.fileno(), [own.buffer], at)
            device.copy_bytes(
                device.address(target) + at, own.buffer.ctypes.data, count, own.stream
            )
            own.stream.synchronize()

        with open(path, "rb") as file:
            target = device.empty(os.fstat(file.fileno()).st_size)
            list(self._threads.map(send, range(0, len(target), PLAIN_PIECE_BYTES)))
        return target


def uploaded(table):
    buffers = (b for column in table.columns for chunk in column.chunks for b in chunk.buffers())
    return [cupy.asarray(np.frombuffer(buffer, np.uint8)) for buffer in buffers if buffer]


@remembering_no_metadata()
def planning_milliseconds(path):
    """All of a read, from the tail to the launch tables, on a device that does nothing."""
    start = time.thread_time()
    with VortexFile(path) as file:
        DryRead(DecodeRequest(VortexChunks(file, file.select()), [range(file.num_rows)])).run()
    return 1000 * (time.thread_time() - start)


def extra_memory(path, columns=None):
    """What a new pool has to take from the driver."""
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        table = tailrace.read(path, columns, backend="cuda")
    return pool.total_bytes() - table.nbytes

"""Pco's wrapped format, versions 3 to 4.1. `pco.cu` has the method; this lists its blocks' jobs.

The host never sees a chunk's metadata or a page. The kernel checks both, and may load up to
`streams.SLACK_BYTES` around them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tailrace.kernels.decode import codegen
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, Ints, struct
from tailrace.kernels.runtime.jit import compiled

# A position in a page or in a chunk's metadata is a 32-bit count of bits.
MAX_BUFFER_BYTES = 1 << 28

_PAGES, _WARP = 4, 32  # a block has a warp for each of its pages
# These are the words of `Job` in the kernel. Each page then has its address, its size and its count
# of numbers.
_METADATA, _METADATA_SIZE, _BITS, _KIND, _TARGET, _FAULTS, _FIRST_PAGE = range(7)
_JOB_WORDS = _FIRST_PAGE + 3 * _PAGES
_UNSIGNED, _SIGNED, _FLOAT = range(3)
# This many blocks at once can keep tables in global memory, if shared memory is too small for them.
_SPILL_SLOTS = 32
_MOST_STATES = 3 << 14  # the states of a chunk's three variables, which also bounds its bins
_BIN_WORDS, _LEAST_BIN_BITS = 3, 12


@functools.cache
def program() -> tuple[str, tuple[str, ...]]:
    return sources.load("decode/codecs/pco.cu"), (*codegen.OPTIONS, f"-DPAGES={_PAGES}u")


def list_jobs(dtype: DType, buffers: Ints, chunks: Ints, pages: Ints, counts: Ints) -> Ints:
    """The jobs that decode some arrays end to end. `placed` then says where to.

    `buffers` has rows of an address and a size: for each array its chunks' metadata, and then
    its pages. `chunks` counts each array's chunks, `pages` each chunk's pages, and `counts`
    each page's numbers. The caller has checked that they agree.
    """
    jobs = np.zeros((len(counts) // _PAGES + len(pages), _JOB_WORDS), np.int64)
    kind = _FLOAT if dtype.kind is Kind.FLOAT else _SIGNED if dtype.signed else _UNSIGNED
    return jobs[: _fill(jobs, dtype.width, kind, buffers, chunks, pages, counts)]


def placed(jobs: Ints, target: int, faults: int) -> Ints:
    """A copy of the jobs, with the addresses of the output and of a uint32 word for faults."""
    jobs = jobs.copy()
    jobs[:, _TARGET] += target
    jobs[:, _FAULTS] = faults
    return jobs


def decode(device: Device, tables: Sequence[Ints]) -> int:
    """Launches all those placed jobs at once, without waiting. Returns the number of launches."""
    locks = np.zeros((-(-_SPILL_SLOTS // (2 * _JOB_WORDS)), _JOB_WORDS), np.int64)
    table = np.concatenate([*tables, locks])
    count = len(table) - len(locks)
    bins = min(8 * int(table[:, _METADATA_SIZE].max()) // _LEAST_BIN_BITS, _MOST_STATES)
    slot_words, slot_count = _MOST_STATES + _BIN_WORDS * bins, min(count, _SPILL_SLOTS)
    slots, jobs = device.scratch(4 * slot_words * slot_count), device.upload_table(table)
    first_lock = device.address(jobs) + 8 * _JOB_WORDS * count
    spill = struct(device.address(slots), first_lock, slot_count, slot_words)
    kernel = device.resident(*program()).kernel("decode_pco")
    kernel.launch(jobs, spill, grid=count, block=_PAGES * _WARP)
    return 1


@compiled()
def _fill(
    jobs: Ints, width: int, kind: int, buffers: Ints, chunks: Ints, pages: Ints, counts: Ints
) -> int:
    job = chunk = page = buffer = target = 0
    for array in range(len(chunks)):
        first_metadata, buffer = buffer, buffer + chunks[array]
        for metadata in range(first_metadata, first_metadata + chunks[array]):
            for first in range(0, pages[chunk], _PAGES):
                jobs[job, _METADATA] = buffers[metadata, 0]
                jobs[job, _METADATA_SIZE] = buffers[metadata, 1]
                jobs[job, _BITS], jobs[job, _KIND], jobs[job, _TARGET] = 8 * width, kind, target
                for k in range(_PAGES):
                    at = _FIRST_PAGE + 3 * k
                    jobs[job, at] = jobs[job, _METADATA]  # an unused page's loads need an address
                    if first + k < pages[chunk]:
                        jobs[job, at] = buffers[buffer, 0]
                        jobs[job, at + 1] = buffers[buffer, 1]
                        jobs[job, at + 2] = counts[page]
                        target += width * counts[page]
                        buffer, page = buffer + 1, page + 1
                job += 1
            chunk += 1
    return job

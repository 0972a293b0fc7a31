"""Zstandard. `zstd.cu` lists the stages; this gives each stream its scratch space and runs them."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tailrace.kernels.decode.codecs.streams import DAMAGED, Streams
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints, struct

# Streams that together need more scratch space than this are decoded in several batches.
BATCH_SCRATCH_BYTES = 576 << 20
# A stream may have SPARE_BLOCKS blocks, and one more for each BYTES_PER_BLOCK of its output.
SPARE_BLOCKS, BYTES_PER_BLOCK = 16, 256
# In each turn, every stream writes its next tile. If at most FEW_STREAMS go on for MANY_TURNS more,
# they would leave the device idle, so the rest is written in windows of WINDOW_TILES tiles in all.
FEW_STREAMS, MANY_TURNS, WINDOW_TILES = 6, 64, 1024
_BLOCK_BYTES, _SEQUENCE_BYTES, _JOB_BYTES, _LINK_BYTES = 224, 8, 16, 4
_WORKSPACE_BYTES, _WARP = 6688, 32
_TUNING = {
    "TILE": 16 << 10,  # the bytes of output for a thread block
    "TILE_THREADS": 1024,
    "TILES_AT_ONCE": 2,  # on a multiprocessor
    "BATCH": 4,  # the bytes that a thread works on together
    "NEAR_TILES": 2,  # how many tiles before a tile may be unwritten when it starts to fetch
    "GROUP": 6,  # the blocks whose sequences one thread block decodes
    "GROUPS_AT_ONCE": 5,
}


class _Needs(NamedTuple):
    """What each stream needs room for. `tiles` is an upper bound, as a block may end in a tile."""

    stream: Ints
    blocks: Ints
    sequences: Ints
    literals: Ints
    checksums: Ints
    tiles: Ints


@functools.cache
def programs() -> list[tuple[str, tuple[str, ...]]]:
    constants = _TUNING | {
        "DAMAGED": DAMAGED,
        "BLOCK_BYTES": _BLOCK_BYTES,
        "WORKSPACE_BYTES": _WORKSPACE_BYTES,
        "SPARE_BLOCKS": SPARE_BLOCKS,
        "BYTES_PER_BLOCK": BYTES_PER_BLOCK,
    }
    options = tuple(f"-D{name}={value}u" for name, value in constants.items())
    return [(sources.load("decode/codecs/zstd.cu"), options)]


def scratch_bytes(decoded_bytes: int) -> int:
    """The most temporary device memory for that much output, beside a few KB for each stream.

    One stream is never split, so if it has over 144 MiB it can take up to four times its size.
    """
    windows = WINDOW_TILES * _TUNING["TILE"] * _LINK_BYTES
    return min(4 * decoded_bytes, BATCH_SCRATCH_BYTES) + windows


def decompress(device: Device, streams: Streams) -> int:
    """Decodes the streams, and returns the number of launches.

    It waits for the device once, to learn from the blocks' headers how much space they need.
    """
    count = len(streams.sizes)
    if not count:
        return 0
    table = device.upload_table(np.column_stack(streams).astype(np.int64, copy=False))
    measured = device.empty((count, 4), np.uint32)
    _launch(device, "measure_streams", _warps(count), table, np.uint32(count), measured)
    found = device.download(measured).T.astype(np.int64)
    tiles = (streams.decoded_sizes // _TUNING["TILE"] + found[0]) * (found[0] > 0)
    needs = np.vstack([np.arange(count), found, tiles])[:, np.argsort(-tiles)]
    costs = np.array([0, _BLOCK_BYTES, _SEQUENCE_BYTES, 1, 0, _JOB_BYTES]) @ needs
    launches = 1
    while len(costs):
        taken = max(1, np.searchsorted(costs.cumsum(), BATCH_SCRATCH_BYTES, "right").item())
        launches += _decompress_batch(device, table, _Needs(*needs[:, :taken]))
        needs, costs = needs[:, taken:], costs[taken:]
    return launches


def _decompress_batch(device: Device, table: DeviceArray, needs: _Needs) -> int:
    """The streams are in descending order of tiles."""
    count, group = len(needs.stream), _TUNING["GROUP"]
    shares = np.zeros((count + 1, 4), np.int64)
    shares[:-1, 0] = needs.stream
    shares[1:, 1:] = np.column_stack([needs.blocks, needs.sequences, needs.literals]).cumsum(axis=0)
    block_count, sequence_count, literal_count = shares[-1, 1:].tolist()
    in_turn = count - np.bincount(needs.tiles).cumsum()[:-1]
    turns, job_count = in_turn.cumsum() - in_turn, int(in_turn.sum())
    plan = device.upload_table(np.concatenate([shares.ravel(), turns]).astype(np.uint32))

    blocks = device.empty(block_count * _BLOCK_BYTES)
    sequences = device.scratch(sequence_count * _SEQUENCE_BYTES)
    literals = device.scratch(literal_count)
    listed = table, plan, np.uint32(count), blocks
    _launch(device, "list_blocks", _warps(count), *listed, sequences, literals)
    groups = -(-block_count // group)
    shape = {"threads": (group + 1) * _WARP, "shared": group * _WORKSPACE_BYTES}
    _launch(device, "decode_sequences", groups, blocks, np.uint32(block_count), **shape)
    _launch(device, "decode_literals", block_count, blocks, threads=4 * _WARP)

    jobs = device.zeros(job_count * _JOB_BYTES)
    _launch(device, "place_blocks", _warps(count), *listed, plan[shares.size :], jobs)
    launches = 4 + _write(device, jobs, in_turn)
    if not needs.checksums.any():
        return launches
    _launch(device, "verify_checksums", block_count, blocks)
    return launches + 1


def _write(device: Device, jobs: DeviceArray, in_turn: Ints) -> int:
    """Launches the writing of the output. `in_turn` has the number of jobs in each turn."""
    tile, threads = _TUNING["TILE"], _TUNING["TILE_THREADS"]
    linking = {"threads": threads, "shared": tile * _LINK_BYTES}
    turn = int(np.count_nonzero(in_turn > FEW_STREAMS))
    if len(in_turn) - turn < MANY_TURNS:
        turn = len(in_turn)
    done, counters = int(in_turn[:turn].sum()), device.zeros(in_turn[:1].sum() + 1, np.int32)
    _launch(device, "write_output", done, jobs, counters, **linking)
    launches, words = 1, device.empty(WINDOW_TILES * tile * (turn < len(in_turn)), np.int32)
    while turn < len(in_turn):
        turns = WINDOW_TILES // int(in_turn[turn])
        count = int(in_turn[turn : turn + turns].sum())
        first_job = device.address(jobs) + done * _JOB_BYTES
        windows = struct(first_job, device.address(words), turns * tile)
        _launch(device, "link_windows", count, windows, **linking)
        sweeps = count * tile // (threads * _TUNING["BATCH"])
        _launch(device, "write_windows", sweeps, windows, threads=threads)
        turn, done, launches = turn + turns, done + count, launches + 2
    return launches


def _warps(threads: int) -> int:
    return -(-threads // _WARP)


def _launch(
    device: Device, name: str, grid: int, *arguments: object, threads: int = _WARP, shared: int = 0
) -> None:
    kernel = device.resident(*programs()[0]).kernel(name)
    if grid:
        kernel.launch(*arguments, grid=grid, block=threads, shared=shared)

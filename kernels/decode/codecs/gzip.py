"""Gzip, by the device's Deflate library, which only ever sees what a kernel has found sound.

As in Arrow, a stream is one or more members, each with gzip's or zlib's header, and nothing else.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tailrace.kernels.decode.codecs import crc
from tailrace.kernels.decode.codecs.streams import DAMAGED, SLACK_BYTES, Streams
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import DEFLATE_ALIGNMENT, Device, DeviceArray, Ints
from tailrace.kernels.runtime.modules import Module

_WARP, _BLOCK = 32, 256


class _Members(NamedTuple):
    """The fields of `Member` in gzip.cu, each with an entry for every member."""

    stream: Ints
    sources: Ints
    sizes: Ints
    targets: Ints
    decoded_sizes: Ints
    checksums: Ints
    is_zlib: Ints


def decompress(device: Device, streams: Streams) -> int:
    """Decodes the streams, and returns the number of launches.

    It waits for the device, and needs room for a second copy of the compressed bytes.
    """
    if not len(streams.sizes):
        return 0
    module = device.resident(*_program())
    members, launches = _sound_members(device, module, streams)
    if not len(members.stream):
        return launches
    memory, starts = _aligned(device, module, members)
    launches += 1 + device.decompress_deflate(
        device.address(memory) + starts, members.sizes, members.targets, members.decoded_sizes
    )
    faults = streams.faults[members.stream]
    outputs = np.column_stack([members.targets, members.decoded_sizes, members.checksums, faults])
    if len(summed := outputs[members.is_zlib == 1]):
        module.kernel("verify_adler").launch(
            device.upload_table(summed), grid=len(summed), block=_BLOCK
        )
        launches += 1
    addresses, sizes, expected, faults = outputs[members.is_zlib == 0].T
    return launches + crc.verify(device, addresses, sizes, expected, faults, DAMAGED)


def programs() -> list[tuple[str, tuple[str, ...]]]:
    return [_program(), *crc.programs()]


def _program() -> tuple[str, tuple[str, ...]]:
    options = f"-DPOLYNOMIAL={crc.POLYNOMIAL}u", f"-DDAMAGED={DAMAGED}u", f"-DBLOCK={_BLOCK}u"
    return sources.load("decode/codecs/gzip.cu"), options


def _sound_members(device: Device, module: Module, streams: Streams) -> tuple[_Members, int]:
    """The members of the undamaged streams, longest first, and the launches that found them."""
    count, width = len(streams.sizes), len(_Members._fields)
    table = device.upload_table(np.column_stack(streams))

    def find(capacity: int) -> tuple[Ints, DeviceArray]:
        counts, found = device.zeros(1 + count, np.int64), device.empty((capacity, width), np.int64)
        kernel = module.kernel("find_members")
        kernel.launch(table, counts, found, np.uint64(capacity), grid=count, block=_WARP)
        return device.download(counts), found

    # Nearly every stream is one member. If there are more, the first pass has counted them.
    (counts, found), launches = find(count), 1
    if counts[0] > count:
        (counts, found), launches = find(int(counts[0])), 2
    members = _Members(*device.download(found)[: counts[0]].T)
    (sound,) = np.nonzero(counts[1 + members.stream])
    order = sound[np.argsort(-members.sizes[sound])]
    return _Members(*(field[order] for field in members)), launches


def _aligned(device: Device, module: Module, members: _Members) -> tuple[DeviceArray, Ints]:
    """A copy of the members that the library can read, and where in it each starts."""
    rooms = members.sizes + -members.sizes % DEFLATE_ALIGNMENT
    memory, starts = device.empty(int(rooms.sum()) + SLACK_BYTES), rooms.cumsum() - rooms
    copies = np.column_stack([members.sources, device.address(memory) + starts, members.sizes])
    module.kernel("copy_to_aligned").launch(
        device.upload_table(copies), grid=len(copies), block=_BLOCK
    )
    return memory, starts

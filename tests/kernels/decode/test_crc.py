"""CRC-32 on a device, against zlib's."""

import zlib

import numpy as np
import pytest

import tailrace
from tailrace.kernels.decode.codecs import crc

BIT, OTHER_BIT = 8, 1


def flagged(device, memory, starts, sizes, expected):
    faults = device.upload(np.full(len(sizes), OTHER_BIT, np.uint32))
    words = device.address(faults) + 4 * np.arange(len(sizes))
    columns = (np.array(column, np.int64) for column in (starts, sizes, expected))
    crc.verify(device, device.address(memory) + next(columns), *columns, words, BIT)
    found = device.download(faults)
    assert set(found.tolist()) <= {OTHER_BIT, OTHER_BIT | BIT}
    return (found & BIT != 0).tolist()


def crcs(data, starts, sizes):
    return [zlib.crc32(data[at : at + size]) for at, size in zip(starts, sizes, strict=True)]


def test_spans_of_any_size_and_alignment(device):
    data = np.random.default_rng(0).integers(0, 256, 300_000, np.uint8)
    piece = crc.PIECE_BYTES
    lengths = [*range(13), *range(125, 135), 256, 1000, *range(piece - 1, piece + 9), 290_001]
    starts, sizes = np.repeat([[0, 1, 2, 3]], len(lengths), 0).ravel(), np.repeat(lengths, 4)
    memory, expected = device.upload(data), np.array(crcs(data, starts, sizes))
    assert not any(flagged(device, memory, starts, sizes, expected))
    is_wrong = np.arange(len(sizes)) % 3 == 0
    expected ^= is_wrong << np.arange(len(sizes)) % 32
    assert flagged(device, memory, starts, sizes, expected) == is_wrong.tolist()


def test_a_changed_byte_flags_only_the_spans_that_hold_it(device):
    data = np.zeros(3 * crc.PIECE_BYTES, np.uint8)
    middle = crc.PIECE_BYTES + 5
    starts, sizes = [0, 0, middle, middle + 1, middle], [middle, middle + 1, 50_000, 50_000, 0]
    expected = crcs(data, starts, sizes)
    data[middle] = 1
    found = flagged(device, device.upload(data), starts, sizes, expected)
    assert found == [False, True, True, False, False]


def test_a_span_whose_size_has_four_bytes(device):
    data = np.random.default_rng(1).integers(0, 256, 0x01020305, np.uint8)
    right = zlib.crc32(data[1:])
    assert flagged(device, device.upload(data), [1], [len(data) - 1], [right]) == [False]


def test_no_spans_need_no_launch(device):
    assert crc.verify(device, *np.empty((4, 0), np.int64), BIT) == 0


@pytest.mark.gpu
def test_the_largest_span():
    device, data = tailrace.device("cuda"), np.resize(np.arange(251, dtype=np.uint8), 2**31)
    right, size = zlib.crc32(data[1:]), 2**31 - 1
    assert flagged(device, device.upload(data), [1, 0], [size] * 2, [right] * 2) == [False, True]

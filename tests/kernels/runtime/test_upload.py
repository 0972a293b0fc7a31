"""Ranges of a file reach the device, whether they are read as one run or as several."""

import contextlib

import numpy as np
import pytest

from tailrace.kernels.storage.source import ByteSource
from tailrace.kernels.storage.upload import Arena, Upload


@pytest.mark.parametrize("gap", [0, 15, 16, 17, 500])
@pytest.mark.parametrize("count", [1, 9, 200])
def test_each_range_arrives_with_its_alignment(count, gap, device, tmp_path):
    rng = np.random.default_rng(count)
    lengths = rng.integers(0, 99, count)
    offsets = 7 + (lengths + gap).cumsum() - lengths
    data = rng.bytes(offsets[-1] + lengths[-1])
    (tmp_path / "file").write_bytes(data)
    order = rng.permutation([*range(count), 0])
    offsets, lengths = offsets[order], lengths[order]
    with contextlib.closing(ByteSource(str(tmp_path / "file"))) as source:
        arena = Arena(device, int(lengths.sum()), len(lengths), 1)
        upload = Upload(device, source, offsets, lengths, arena=arena)
        upload.transfer.send().finish()
    found = device.download(upload._memory).tobytes()
    places = upload.addresses - device.address(upload._memory)
    assert (upload.addresses % 16 == offsets % 16).all()
    for place, offset, length in zip(places, offsets, lengths, strict=True):
        assert found[place : place + length] == data[offset : offset + length]

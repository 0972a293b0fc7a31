"""Mutates Snappy and LZ4 streams. Each must be refused, or give what PyArrow gives.

To run it under AddressSanitizer, give it the environment of `fuzzing.with_address_sanitizer`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import lz_streams as lz
from support.streams import decode

import tailrace
from tailrace.kernels.decode.codecs import lz4, snappy

MUTANTS = 10


def one_round(device, rng):
    """For each mutant of one stream, whether it was refused."""
    size = int(rng.choice([30, 300, 3000, 10_000, 140_000], p=[0.2, 0.2, 0.3, 0.2, 0.1]))
    size += int(rng.integers(size // 2))
    name, codec = (("snappy", snappy), ("lz4_raw", lz4), ("lz4_raw", lz.HADOOP))[rng.integers(3)]
    data = list(lz.samples(rng, size).values())[rng.integers(11)]
    stream, reach, header = pa.compress(data, name, asbytes=True), rng.choice([9, 65535]), 0
    if codec is lz.HADOOP:
        stream, header = lz.hadoop_frames(data, size), 8
    elif rng.integers(2):
        piece = snappy.PIECE_BYTES * rng.integers(2)
        made = lz.random_snappy if codec is snappy else lz.random_lz4
        stream, size = made(rng, size, reach, *[int(piece)] * (codec is snappy))
    cases = [lz.mutated(rng, stream, size) for _ in range(MUTANTS)]
    *found, sound = decode(codec, device, [*cases, (stream, size)])
    assert sound is not None
    assert sound == lz.by_pyarrow(name, stream[header:], size)
    for (mutant, stated), ours in zip(cases, found, strict=True):
        # LZ4's library lets some unsound streams pass, so only Snappy's has to agree on a refusal.
        if ours is not None or codec is snappy:
            assert ours == lz.by_pyarrow(name, mutant[header:], stated), (name, mutant, stated)
    return [ours is None for ours in found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="emulate")
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    device, rng = tailrace.device(arguments.backend), np.random.default_rng(arguments.seed)
    refused = sum(sum(one_round(device, rng)) for _ in range(arguments.rounds // MUTANTS))
    print(refused, "refused,", arguments.rounds - refused, "read")

"""Reads mutated files. Each must give a sound table or a TailraceError; anything else is a crash.

tests/kernels/vortex/test_damaged.py runs a short round under AddressSanitizer. For a long one, give
this script the same environment, more --rounds, and --files to mutate.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import vortex

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import handmade as hm
from support.pco_streams import Chunk, every_kind, pco

import tailrace
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import locate

ROWS = 2100


def write_seeds(folder):
    rng = np.random.default_rng(0)
    small, rare = rng.integers(0, 13, ROWS), rng.random(ROWS) < 0.02
    text = [
        " ".join(rng.choice(["river", "mill", "wheel", "é"], k % 7)) + str(k) for k in range(ROWS)
    ]
    columns = {
        "patched": pa.array(np.where(rare, 2**40, small), mask=small == 3),
        "runs": np.repeat(rng.integers(0, 2**40, ROWS // 30), 30),
        "rising": np.cumsum(small),
        "prices": np.round(rng.random(ROWS) * 99, 2),
        "noise": rng.normal(size=ROWS),
        "words": pa.array(rng.choice(["a", "bb", "a longer word than most"], ROWS), mask=rare),
        "text": pa.array(text, mask=rare),
        "lists": [list(small[k : k + k % 3]) for k in range(ROWS)],
        "pairs": [None if rare[k] else {"n": small[k]} for k in range(ROWS)],
    }
    options = vortex.io.VortexWriteOptions
    options.compact().write(pa.table({"text": columns["text"]}), str(folder / "zstd.vortex"))
    for edition, names in (
        ("core2026.08.3", columns),
        ("core2025.10.0", ["text"]),
        ("preview2026.11.0", ["rising"]),
    ):
        table = pa.table({name: columns[name] for name in names})
        vortex.io.write(table, str(folder / f"{edition}.vortex"), edition=edition)
    write_pco_seeds(folder, {"patched": columns["patched"]})
    return sorted(folder.glob("*.vortex"))


def write_pco_seeds(folder, columns):
    """The writer's own choice for some columns, and then each mode and delta encoding."""
    vortex.io.VortexWriteOptions.compact().write(pa.table(columns), str(folder / "pco.vortex"))
    for dtype in map(np.dtype, ("i2", "f8")):
        chunks = every_kind(dtype, [259, 3])
        if dtype.kind == "i":
            chunks.append(Chunk([9], table_log=13))  # which is too large for shared memory
        arrays = [hm.flat(pco([chunk], dtype), sum(chunk.pages)) for chunk in chunks]
        kind = pa.from_numpy_dtype(dtype)
        hm.write_column(folder / f"pco-{dtype}.vortex", kind, hm.chunked(*arrays))


def targets(path):
    """Each column, with the byte ranges that matter to it."""
    data = path.read_bytes()
    with VortexFile(path) as file:
        tail = (int((file.segment_offsets + file.segment_lengths).max(initial=0)), len(data))
        for column in file.columns:
            ranges = [tail]
            for segment in locate(file, column, [range(file.num_rows)]).segments():
                start = int(file.segment_offsets[segment])
                end = start + int(file.segment_lengths[segment])
                tree = end - 4 - int.from_bytes(data[end - 4 : end], "little")
                ranges += [(tree, end), (start, max(tree, start + 1))]
            yield data, column.name, ranges


def mutate(rng, data, ranges):
    mutated = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(*ranges[rng.integers(len(ranges))])
        choices = [mutated[at] ^ 1 << rng.integers(8), rng.integers(256), 0, 255]
        count = len(mutated[at : at + rng.choice([1, 1, 1, 4])])
        mutated[at : at + count] = [choices[rng.integers(4)]] * count
    return mutated


def main(write_seeds=write_seeds, targets=targets):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="emulate")
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--files", type=Path, nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    rng, refused = np.random.default_rng(arguments.seed), 0
    folder = Path(tempfile.mkdtemp(prefix="tailrace-fuzz-"))
    path = folder / "mutated"
    print(f"After a crash, the file that caused it is {path}", flush=True)
    found = [target for seed in arguments.files or write_seeds(folder) for target in targets(seed)]
    for _ in range(arguments.rounds):
        data, column, ranges = found[rng.integers(len(found))]
        path.write_bytes(mutate(rng, data, ranges))
        rows = slice(None) if rng.random() < 0.7 else slice(*sorted(rng.integers(0, ROWS, 2)))
        try:
            table = tailrace.read(path, [column], rows=rows, backend=arguments.backend)
        except tailrace.TailraceError as error:
            if str(path) not in str(error):
                raise
            refused += 1
        else:
            table.to_arrow().validate()
    for file in folder.iterdir():
        file.unlink()
    folder.rmdir()
    print(f"{refused} refused, {arguments.rounds - refused} read")


if __name__ == "__main__":
    main()

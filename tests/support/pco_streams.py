"""Random Pco arrays with any mode, delta encoding and table, including those that no writer picks.

Any bits are sound tANS codes and offsets, so this draws them and only follows the states to know
how many to draw. What the numbers are is left to vortex-data.
"""

from dataclasses import dataclass

import numpy as np
from support.handmade import Array, message

MODES = ["classic", "int_mult", "float_mult", "float_quant", "dict"]
DELTAS = ["none", "consecutive", "lookback", "conv1"]
BATCH, WINDOW_LOG, ENTRIES = 256, 9, 4000


class Bits:
    def __init__(self, rng):
        self.rng, self.value, self.count = rng, 0, 0

    def put(self, value, count):
        self.value |= int(value) % (1 << count) << self.count
        self.count += count

    def draw(self, count):
        value = int.from_bytes(self.rng.bytes(8), "little") % (1 << count) if count else 0
        self.put(value, count)
        return value

    def align(self):
        self.count += -self.count % 8

    def bytes(self):
        self.align()
        return self.value.to_bytes(self.count // 8, "little")


class Variable:
    def __init__(self, rng, bits, table_log, bins, seeds=0, shortfall=0, seed_bits=64):
        """`bins` are pairs of a lower bound and the bits of an offset."""
        self.bits, self.bins, self.table_log = bits, bins, table_log
        self.seeds, self.shortfall, self.seed_bits = seeds, shortfall, min(seed_bits, bits)
        size = 1 << table_log
        self.weights = 1 + rng.multinomial(size - len(bins), rng.dirichlet([1] * len(bins)))
        owners = np.empty(size, int)
        owners[np.arange(size) * (3 * size // 5 | 1) % size] = np.repeat(
            range(len(bins)), self.weights
        )
        seen, self.states = self.weights.tolist(), []
        for owner in owners.tolist():
            more = table_log + 1 - seen[owner].bit_length()
            self.states.append((bins[owner][1], more, (seen[owner] << more) - size))
            seen[owner] += 1

    def describe(self, out):
        out.put(self.table_log, 4)
        out.put(len(self.bins), 15)
        for weight, (lower, width) in zip(self.weights, self.bins, strict=True):
            out.put(weight - 1, self.table_log)
            out.put(lower, self.bits)
            out.put(width, self.bits.bit_length())

    def start(self, out):
        for _ in range(self.seeds):
            out.draw(self.seed_bits)
            out.put(0, self.bits - self.seed_bits)
        self.current = [out.draw(self.table_log) for _ in range(4)]

    def batch(self, out, left):
        offset_bits = 0
        for k in range(min(left - self.shortfall, BATCH)):
            width, more, base = self.states[self.current[k % 4]]
            self.current[k % 4] = base + out.draw(more)
            offset_bits += width
        out.put(int.from_bytes(out.rng.bytes(offset_bits // 8 + 1), "little"), offset_bits)


@dataclass
class Chunk:
    """`order` is that of a consecutive delta or a convolution, or the log of a lookback's seeds."""

    pages: list
    mode: str = "classic"
    delta: str = "none"
    order: int = 1
    deltas_secondary: bool = False
    table_log: int = 5
    bin_count: int = 6

    def buffers(self, rng, dtype):
        """Its metadata, and then its pages."""
        out = Bits(rng)
        self._describe_mode(out, dtype)
        variables = self._variables(rng, 8 * dtype.itemsize, self._describe_delta(out))
        for variable in variables:
            variable.describe(out)
        return [out.bytes(), *(_page(rng, variables, count) for count in self.pages)]

    def _describe_mode(self, out, dtype):
        bits = 8 * dtype.itemsize
        out.put(MODES.index(self.mode), 4)
        if self.mode == "int_mult":
            out.put(77, bits)
        elif self.mode == "float_mult":
            factor = np.array(out.rng.choice([0.1, -3.3, 1e-6]), dtype)
            raw = int(factor.view(f"u{dtype.itemsize}"))
            out.put(~raw if factor < 0 else raw ^ 1 << bits - 1, bits)
        elif self.mode == "float_quant":
            out.put(7, 8)
        elif self.mode == "dict":
            out.put(ENTRIES, 25)
            out.align()
            out.put(int.from_bytes(out.rng.bytes(ENTRIES * bits // 8), "little"), ENTRIES * bits)

    def _describe_delta(self, out):
        """Returns the number of seeds."""
        out.put(DELTAS.index(self.delta), 4)
        if self.delta == "consecutive":
            out.put(self.order + 8 * self.deltas_secondary, 4)
        elif self.delta == "lookback":
            out.put(WINDOW_LOG - 1, 5)
            out.put(self.order + 16 * self.deltas_secondary, 5)
            return 1 << self.order
        elif self.delta == "conv1":
            is_small = self.mode == "dict"
            out.put(9, 5)
            out.put(2**63 - 1000, 64)
            out.put(self.order - 1, 5)
            for _ in range(self.order):
                out.put(2**31 + int(out.rng.integers(-99, 99 if is_small else 300)), 32)
        return 0 if self.delta == "none" else self.order

    def _variables(self, rng, bits, seeds):
        def variable(bits, draw_bin, *counts):
            bins = [draw_bin() for _ in range(self.bin_count)]
            return Variable(rng, bits, self.table_log, bins, *counts)

        def any_bin():
            size = int.from_bytes(rng.bytes(8), "little") >> 64 - int(rng.integers(bits + 1))
            return 2 ** (bits - 1) + size * int(rng.choice([-1, 1])), int(rng.integers(bits + 1))

        def distances():
            return int(rng.choice([1, 2, 30, 250])), int(rng.choice([0, 1, 3, 8]))

        found = [variable(32, distances, 0, seeds)] if self.delta == "lookback" else []
        if self.mode == "dict":  # its indices must stay small
            small = (2**31, 1) if seeds else (int(rng.integers(ENTRIES // 2)), 10)
            return [*found, variable(32, lambda: small, seeds, seeds, 8)]
        found.append(variable(bits, any_bin, seeds, seeds))
        if self.mode == "float_quant":
            found.append(variable(bits, lambda: (int(rng.integers(64)), int(rng.integers(7)))))
        elif self.mode != "classic":
            found.append(variable(bits, any_bin, *[seeds * self.deltas_secondary] * 2))
        return found


def _page(rng, variables, count):
    out = Bits(rng)
    for variable in variables:
        variable.start(out)
    out.align()
    for left in range(count, 0, -BATCH):
        for variable in variables:
            variable.batch(out, left)
    return out.bytes()


def pco(chunks, dtype, validity=(), seed=0, header=b"\4\1"):
    rng = np.random.default_rng(seed)
    buffers = [chunk.buffers(rng, np.dtype(dtype)) for chunk in chunks]
    listed = [(2, message([(1, message({1: n})) for n in chunk.pages])) for chunk in chunks]
    ordered = [first for first, *_ in buffers] + [page for _, *rest in buffers for page in rest]
    return Array("vortex.pco", message([(1, header), *listed]), ordered, list(validity), 0)


def every_kind(dtype, pages):
    """A chunk for each mode that the type can have, with each delta encoding."""
    dtype = np.dtype(dtype)
    own = ["float_mult", "float_quant"] if dtype.kind == "f" else ["int_mult"]
    return [
        Chunk(pages, mode, delta)
        for mode in ("classic", *own, "dict")
        for delta in DELTAS
        if delta != "conv1" or dtype.itemsize < 8 or mode == "dict"
    ]


def with_later_pco(path):
    """Marks a compact file's Pco arrays as version 4.2, which vortex-data reads and we do not."""
    # The header, and the tag of the first chunk after it.
    known, later = (message({1: header}) + b"\x12" for header in (b"\4\1", b"\4\2"))
    data = path.read_bytes()
    assert known in data
    path.write_bytes(data.replace(known, later))
    return path

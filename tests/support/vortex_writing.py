"""Writing Vortex files with our kernels, and looking at what they hold."""

import decimal
import itertools

import numpy as np
import pyarrow as pa
import vortex

from tailrace.kernels.columns.conform import conformed_arrow, plain_schema
from tailrace.kernels.columns.table import Table
from tailrace.kernels.formats.format import Encoded
from tailrace.kernels.formats.vortex import Vortex
from tailrace.kernels.vortex.explain import explain
from tailrace.kernels.vortex.write.writer import VortexWriter

ROWS = 9000
_WORDS = "the quick mill race turns a wheel slowly under grey evening clouds naïve 水車".split()  # noqa: SIM905


def write_with_kernels(device, table, path, cuts=()):
    """The writer is given the table in pieces, which start at `cuts`."""
    writer = VortexWriter(Vortex().storable(table.schema))
    bounds = itertools.pairwise([0, *sorted(cuts), len(table)])
    images = [writer.append(Table.from_arrow(device, table[a:b])) for a, b in bounds]
    Encoded([*images, writer.finish()]).write(path)
    return path


def read_without_views(path):
    """With vortex-data, which gives strings as views."""
    table = vortex.open(str(path)).to_arrow().read_all()
    return conformed_arrow(table, plain_schema(table.schema))


def encodings(path):
    """The trees of each column's chunks, as `tailrace explain` spells them."""
    return {c.name: [shape.tree for shape in c.shapes] for c in explain(path).columns}


def phrases(rng, count):
    return [" ".join(rng.choice(_WORDS, rng.integers(3, 9))) for _ in range(count)]


def suited_columns():
    """Each with the root of the tree that it should get."""
    rng, steps = np.random.default_rng(1), np.arange(ROWS)
    small, is_rare = rng.integers(0, 100, ROWS), rng.random(ROWS) < 0.01
    cents = rng.integers(0, 10**6, ROWS)
    seconds = rng.integers(-(10**7), 10**7, ROWS)
    return {
        "constant": np.full(ROWS, -2.5),
        "sequence": 7 - 3 * steps,
        "primitive": rng.integers(-(2**63), 2**63, ROWS),
        "for(bitpacked)": small - 10**12,
        "for(bitpacked(primitive, primitive))": np.where(is_rare, cents << 20, cents % 4096),
        "zigzag(bitpacked(primitive, primitive))": np.where(is_rare, -cents << 20, cents % 4096),
        "for(bitpacked(bool))": pa.array(cents, mask=small < 30),
        "runend(": np.repeat(cents, small)[:ROWS],
        "sparse(": pa.array(cents, mask=~is_rare),
        "dict(": cents[small] << 20,
        "alp(for(bitpacked))": cents / 100,
        "alp(for(bitpacked), primitive, primitive)": np.where(is_rare, np.nan, cents / 100),
        "alprd(": rng.normal(size=ROWS).astype("f4"),
        "fsst(": phrases(rng, ROWS),
        "varbin(": [rng.bytes(size % 20 + 4) for size in small],
        "decimal_byte_parts(for(": pa.array(map(decimal.Decimal, cents.tolist()), pa.decimal128(9)),
        "decimal": pa.array([decimal.Decimal(k << 70) for k in cents.tolist()], pa.decimal128(38)),
        "datetimeparts(": pa.array(seconds * 10**9, pa.timestamp("ns")),
        "ext(for(": pa.array(seconds, pa.timestamp("ns")),
    }

"""Writing Vortex files with our kernels, and looking at what they hold."""

import itertools

from support.compare import read_with_vortex

from tailrace.kernels.columns.conform import conformed_arrow, plain_schema
from tailrace.kernels.columns.table import Table
from tailrace.kernels.vortex.explain import explain
from tailrace.kernels.vortex.write.writer import VortexWriter
from tailrace.pipeline.outputs.formats import Encoded
from tailrace.pipeline.outputs.vortex import Vortex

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
    table = read_with_vortex(path)
    return conformed_arrow(table, plain_schema(table.schema))


def encodings(path):
    """The trees of each column's chunks, as `tailrace explain` spells them."""
    return {c.name: [shape.tree for shape in c.shapes] for c in explain(path).columns}


def phrases(rng, count):
    return [" ".join(rng.choice(_WORDS, rng.integers(3, 9))) for _ in range(count)]

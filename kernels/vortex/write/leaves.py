"""Nodes whose buffers hold an array's values: as they are, or bit-packed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.write import messages
from tailrace.kernels.vortex.write.arrays import Arrays, Holds, Operation, bit_lengths, numbers
from tailrace.kernels.vortex.write.forest import NONE, Buffers
from tailrace.kernels.vortex.write.messages import Messages
from tailrace.kernels.vortex.write.work import Work

_PACKED_ROWS = 1024
U16, U32 = 1, 2  # as Vortex numbers its types


def ptypes(holds: Ints | int, width: Ints | int) -> Ints:
    """Vortex's number for the primitive type of that kind and width."""
    found: Ints = _FIRST_PTYPE[holds] + bit_lengths(np.asarray(width)) - 1
    return found


_FIRST_PTYPE = np.zeros(Holds.TEXT + 1, np.int64)
_FIRST_PTYPE[[Holds.SIGNED, Holds.FLOAT]] = 4, 7


def as_they_are(arrays: Arrays) -> Buffers:
    sizes = np.where(arrays.stored, arrays.count * arrays.stored, (arrays.count + 7) >> 3)
    jobs = arrays.but(operation=Operation.PLAIN)
    return Buffers(jobs, sizes, np.minimum(np.maximum(arrays.stored, 1), 16))


def bit_packed(
    work: Work, jobs: Arrays, children: Sequence[Ints] = (), patches: Ints | None = None
) -> Ints:
    """Adds bit-packed nodes. The jobs' `a`, `b` and `c` must be set as PACK needs them."""
    metadata = messages.fields({1: jobs.b})
    if patches is not None and patches.any():
        metadata = messages.joined(metadata, patches_field(3, patches))
    sizes = -(-jobs.count // _PACKED_ROWS) * (_PACKED_ROWS // 8) * jobs.b
    buffers = [Buffers(jobs.but(operation=Operation.PACK), sizes, jobs.stored)]
    return work.forest.add("bitpacked", len(jobs), children, metadata, buffers)


def patches_field(tag: int, counts: Ints, index_types: Ints | int = U32) -> Messages:
    described = messages.nested(tag, messages.fields({1: counts, 3: index_types}))
    return messages.only(counts > 0, described)


def patch_nodes(work: Work, jobs: Arrays, counts: Ints) -> Ints:
    """The positions and the values of the rows that each job picks; or NONE, if it picks none."""
    nodes, has_some = np.full((2, len(jobs)), NONE), counts > 0
    if has_some.any():
        jobs, counts = jobs[has_some], counts[has_some]
        widths = np.where(jobs.operation == Operation.ALP_RD, 2, jobs.stored)
        values = work.allocate(counts * widths)
        positions = work.select(jobs.but(patch_out=values), counts)
        both = Arrays.joined([numbers(positions, counts, 4), numbers(values, counts, widths)])
        added = work.forest.add("primitive", len(both), buffers=[as_they_are(both)])
        nodes[:, has_some] = added.reshape(2, -1)
    return nodes

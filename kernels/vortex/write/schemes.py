"""The encodings that an array may get. Each offers itself for those of a batch that it may suit.

An `Offer` names the arrays that it needs as children. Once those are encoded, it builds its nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.write import messages
from tailrace.kernels.vortex.write.arrays import Arrays, Flags, Holds, Operation, Scheme, numbers
from tailrace.kernels.vortex.write.forest import Buffers
from tailrace.kernels.vortex.write.leaves import (
    U16,
    as_they_are,
    bit_packed,
    patch_nodes,
    patches_field,
)
from tailrace.kernels.vortex.write.measure import Found
from tailrace.kernels.vortex.write.work import Work

_SYMBOL_BYTES, _SYMBOL_SLOTS = 8, 256


@dataclass
class Batch:
    """Measured arrays. Each has its width in the file, and no `validity` unless it needs one."""

    work: Work
    arrays: Arrays
    found: Found
    is_open: Flags  # it is not a constant or a sequence, which nothing beats
    bits: Ints  # about how many bits a value takes, if its neighbours are ignored

    def tries(self, scheme: int) -> Flags:
        tries: Flags = self.is_open & (self.arrays.schemes & scheme != 0)
        return tries

    def where(self, is_chosen: Flags) -> Iterator[tuple[Ints, Arrays, Found]]:
        """Yields the chosen arrays with their places in the batch, or nothing if there are none."""
        chosen = is_chosen.nonzero()[0]
        if len(chosen):
            yield chosen, self.arrays[chosen], self.found[chosen]


class Offer(NamedTuple):
    """One encoding's bid for some arrays of a batch.

    `build` makes its nodes. It gets the members' validity (or NONE), and then a node for each of
    `children`.
    """

    members: Ints  # the arrays' places in the batch
    build: Callable[..., Ints]
    children: Sequence[Arrays] = ()
    handicap: float = 1.0  # an encoding that is slower to read has to be this much smaller
    is_whole_column: bool = False  # it stands for an extension type too, not for its storage


def constant(batch: Batch, is_constant: Flags) -> Iterator[Offer]:
    for members, arrays, found in batch.where(is_constant):
        value = messages.scalar(arrays.holds, arrays.stored, found.mode, found.is_mode_valid != 0)
        buffers = [Buffers.of_messages(value)]
        yield _ready(members, batch.work.forest.add("constant", len(members), buffers=buffers))


def sequence(batch: Batch, is_sequence: Flags) -> Iterator[Offer]:
    for members, arrays, found in batch.where(is_sequence):
        ends = (messages.scalar(arrays.holds, arrays.stored, x) for x in (found.base, found.step))
        metadata = messages.joined(*map(messages.nested, (1, 2), ends))
        yield _ready(members, batch.work.forest.add("sequence", len(members), (), metadata))


def plain(batch: Batch) -> Iterator[Offer]:
    def offer(encoding: str, members: Ints, arrays: Arrays) -> Offer:
        def build(validity: Ints) -> Ints:
            metadata = None
            if encoding == "decimal":
                metadata = messages.fields({1: np.where(arrays.stored == 16, 4, 5)})
            buffers = [as_they_are(arrays)]
            return batch.work.forest.add(encoding, len(members), [validity], metadata, buffers)

        return Offer(members, build)

    holds = np.where(batch.is_open, batch.arrays.holds, -1)
    for encoding, is_chosen in {
        "bool": (holds == Holds.BOOL) | (holds == Holds.MASK),
        "primitive": (holds == Holds.UNSIGNED) | (holds == Holds.SIGNED) | (holds == Holds.FLOAT),
        "decimal": holds == Holds.DECIMAL,
    }.items():
        for members, arrays, _ in batch.where(is_chosen):
            yield offer(encoding, members, arrays)


def _with_patches(work: Work, arrays: Arrays, found: Found, operation: int) -> tuple[Arrays, Ints]:
    """Jobs with the measured parameters, and nodes for the values that do not fit those."""
    jobs = arrays.but(operation=operation, a=found.a, b=found.b, c=found.c)
    return jobs, patch_nodes(work, jobs, found.patches)


def packed(batch: Batch) -> Iterator[Offer]:
    """Packs distances from the least value; or zigzag forms, if 0 has outliers on both sides."""
    work = batch.work

    def offer(members: Ints, arrays: Arrays, found: Found) -> Offer:
        jobs, patches = _with_patches(work, arrays, found, Operation.TOO_WIDE)

        def build(validity: Ints) -> Ints:
            residuals = bit_packed(work, jobs, [*patches, validity], found.patches)
            reference = messages.scalar(arrays.holds, arrays.stored, found.a)
            nodes = work.forest.add("for", len(members), [residuals], reference)
            if found.c.any():
                return np.where(
                    found.c, work.forest.add("zigzag", len(members), [residuals]), nodes
                )
            return nodes

        return Offer(members, build)

    is_packed = batch.tries(Scheme.TRY_PACKING) & (batch.found.operation == Operation.PACK)
    return (offer(*chosen) for chosen in batch.where(is_packed))


def alp(batch: Batch) -> Iterator[Offer]:
    work = batch.work

    def offer(members: Ints, arrays: Arrays, found: Found) -> Offer:
        jobs, patches = _with_patches(work, arrays, found, Operation.ALP)
        # The floats' own runs and dictionary have been tried, and those are the digits' too.
        digits = arrays.over(
            work.derive(jobs), arrays.stored, holds=Holds.SIGNED, schemes=Scheme.TRY_PACKING
        )

        def build(_: Ints, encoded: Ints) -> Ints:
            exponents = messages.fields({1: found.a, 2: found.b})
            metadata = messages.joined(exponents, patches_field(3, found.patches))
            return work.forest.add("alp", len(members), [encoded, *patches], metadata)

        return Offer(members, build, [digits])

    is_alp = batch.is_open & (batch.found.operation == Operation.ALP)
    return (offer(*chosen) for chosen in batch.where(is_alp))


def alp_rd(batch: Batch) -> Iterator[Offer]:
    work = batch.work

    def offer(members: Ints, arrays: Arrays, found: Found) -> Offer:
        jobs, patches = _with_patches(work, arrays, found, Operation.ALP_RD)
        codes = arrays.over(work.derive(jobs.but(stored=1)), 1, holds=Holds.UNSIGNED, stored=2)
        right_bits, code_bits = found.a & 255, found.a >> 8

        def build(validity: Ints) -> Ints:
            left = bit_packed(work, codes.but(a=0, b=code_bits, c=0), [validity])
            right = bit_packed(work, arrays.but(a=0, b=right_bits, c=0))
            entries = np.stack([found.b, found.c], axis=1).view(np.uint16).astype(np.int64)
            metadata = messages.joined(
                messages.fields({1: right_bits, 2: 1 << code_bits, 4: U16}),
                messages.packed(3, entries, 1 << code_bits),
                patches_field(5, found.patches),
            )
            return work.forest.add("alprd", len(members), [left, right, *patches], metadata)

        return Offer(members, build, handicap=1.02)

    is_cut = batch.is_open & (batch.found.operation == Operation.ALP_RD)
    return (offer(*chosen) for chosen in batch.where(is_cut))


def timestamp_parts(batch: Batch) -> Iterator[Offer]:
    """Splits timestamps whose unit is finer than they need, so that their low bits compress."""
    work = batch.work

    def offer(members: Ints, arrays: Arrays, _: Found) -> Offer:
        operations = Operation.DAYS, Operation.SECONDS, Operation.TICKS
        jobs = Arrays.joined([arrays.but(operation=operation) for operation in operations])
        places = work.derive(jobs).reshape(3, -1)
        days, *rest = (arrays.over(values, 8, stored=0) for values in places)

        def build(_: Ints, *parts: Ints) -> Ints:
            types = {tag: work.forest.details(part) for tag, part in enumerate(parts, 1)}
            return work.forest.add("datetimeparts", len(members), parts, messages.fields(types))

        return Offer(members, build, [days, *(part.but(nullable=0) for part in rest)], 1.1, True)

    is_round = batch.tries(Scheme.TRY_RUNS) & (batch.arrays.ticks > 0) & (batch.found.is_fine == 0)
    return (offer(*chosen) for chosen in batch.where(is_round))


def text(batch: Batch) -> Iterator[Offer]:
    """Offers FSST where its codes save more than its extra lengths cost, and else plain bytes."""
    forest = batch.work.forest

    def child(data: Ints, parents: Arrays, more: int) -> Arrays:
        schemes = Scheme.OF_OFFSETS * (parents.schemes != 0)
        return numbers(data, parents.count + more, 4, stored=0, schemes=schemes)

    def as_bytes(members: Ints, arrays: Arrays, found: Found) -> Offer:
        def build(validity: Ints, offsets: Ints) -> Ints:
            metadata = messages.fields({1: forest.details(offsets)})
            buffers = [Buffers(arrays.but(b=0), found.text_bytes)]
            return forest.add("varbin", len(members), [offsets, validity], metadata, buffers)

        return Offer(members, build, [child(arrays.a, arrays, 1)])

    def as_codes(members: Ints, arrays: Arrays, found: Found) -> Offer:
        def build(validity: Ints, lengths: Ints, offsets: Ints) -> Ints:
            metadata = messages.fields({1: forest.details(lengths), 2: forest.details(offsets)})
            buffers = [
                as_they_are(numbers(arrays.out, found.symbols, _SYMBOL_BYTES)),
                as_they_are(numbers(arrays.out + _SYMBOL_SLOTS * _SYMBOL_BYTES, found.symbols, 1)),
                Buffers(arrays.but(a=arrays.b, b=arrays.out), found.code_bytes),
            ]
            return forest.add("fsst", len(members), [lengths, offsets, validity], metadata, buffers)

        return Offer(members, build, [child(arrays.c, arrays, 0), child(arrays.b, arrays, 1)], 1.05)

    found, is_text = batch.found, batch.is_open & (batch.arrays.holds == Holds.TEXT)
    coded = found.code_bytes + (_SYMBOL_BYTES + 1) * found.symbols
    may_pay = is_text & (found.symbols > 0) & (coded < 0.95 * found.text_bytes)
    may_pay &= found.text_bytes < 2**31  # or else the codes' offsets may have wrapped around
    # Both forms store an offset for each row, but offsets that rise evenly take no room.
    surely_pays = may_pay & (1.05 * (coded + 5 * batch.arrays.count) < found.text_bytes)
    yield from (as_codes(*chosen) for chosen in batch.where(may_pay))
    yield from (as_bytes(*chosen) for chosen in batch.where(is_text & ~surely_pays))


def _ready(members: Ints, nodes: Ints) -> Offer:
    return Offer(members, lambda _: nodes)

"""Choosing each array's tree of encodings, for all the arrays of a table at once.

A round measures a batch of arrays and collects the schemes' offers. The children of all offers are
the next round's batch, in which fewer schemes may be tried, so there are at most about five rounds.
On the way back each offer learns its true size, and the smallest wins.
"""

from __future__ import annotations

import itertools

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.write import messages, repeats, schemes
from tailrace.kernels.vortex.write.arrays import Arrays, Flags, Holds, Operation, Scheme
from tailrace.kernels.vortex.write.forest import DETAIL, NONE
from tailrace.kernels.vortex.write.leaves import ptypes
from tailrace.kernels.vortex.write.measure import Found, measure
from tailrace.kernels.vortex.write.schemes import Batch, Offer
from tailrace.kernels.vortex.write.work import Work

# An array has this as its `ticks` if it is of an extension type other than a timestamp.
IS_EXTENSION = -1
_LONGEST_STEP = 2**31
_SCHEMES = (
    *(repeats.dictionary, schemes.plain, schemes.packed, schemes.alp, schemes.alp_rd),
    *(schemes.timestamp_parts, schemes.text, repeats.runs, repeats.sparse),
)


def encode(work: Work, arrays: Arrays) -> Ints:
    """Chooses each array's encodings, and gives the root node of each in the work's forest.

    Where `ticks` is not 0, that is the node of an extension type.
    """
    if not len(arrays):
        return np.empty(0, np.int64)
    arrays, found = measure(work, arrays)
    # Decimals that fit in 64 bits are encoded as integers.
    is_narrowed = (arrays.holds == Holds.DECIMAL) & (found.is_wide == 0)
    arrays = arrays.but(
        holds=np.where(is_narrowed, Holds.SIGNED, arrays.holds),
        stored=found.stored,
        validity=arrays.validity * ((found.nulls > 0) | (arrays.nullable == 0)),
    )
    is_constant, is_sequence = _is_constant(arrays, found), _is_sequence(arrays, found)
    batch = Batch(work, arrays, found, ~(is_constant | is_sequence), _bits(arrays, found))
    offers = [*schemes.constant(batch, is_constant), *schemes.sequence(batch, is_sequence)]
    offers += [offer for scheme in _SCHEMES for offer in scheme(batch)]
    best, is_whole = _smallest(batch, offers)

    forest, types = work.forest, ptypes(arrays.holds, arrays.stored)
    forest.nodes.all[best, DETAIL] = types
    if count := int(is_narrowed.sum()):
        metadata = messages.fields({1: types[is_narrowed]})
        best[is_narrowed] = forest.add("decimal_byte_parts", count, [best[is_narrowed]], metadata)
    is_storage = (arrays.ticks != 0) & ~is_whole
    if count := int(is_storage.sum()):
        best[is_storage] = forest.add("ext", count, [best[is_storage]])
    return best


def _smallest(batch: Batch, offers: list[Offer]) -> tuple[Ints, Flags]:
    """The node of each array's best offer, and whether that stands for a whole column."""
    work, count = batch.work, len(batch.arrays)
    has_nulls = batch.is_open & (batch.found.nulls > 0)
    groups = [_masks(batch.arrays[has_nulls]), *(c for offer in offers for c in offer.children)]
    nodes = encode(work, Arrays.joined(groups))
    bounds = itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))
    children = (nodes[start:stop] for start, stop in bounds)
    validity = np.full(count, NONE)
    validity[has_nulls] = next(children)
    best, least, is_whole = np.full(count, NONE), np.full(count, np.inf), np.zeros(count, bool)
    for offer in offers:
        built = offer.build(validity[offer.members], *(next(children) for _ in offer.children))
        sizes = work.forest.sizes(built) * offer.handicap
        is_better = sizes < least[offer.members]
        won = offer.members[is_better]
        best[won], least[won] = built[is_better], sizes[is_better]
        is_whole[won] = offer.is_whole_column
    return best, is_whole


def _masks(arrays: Arrays) -> Arrays:
    may_have_runs = Scheme.TRY_RUNS * ((arrays.rows == 0) & (arrays.schemes != 0))
    return arrays.but(holds=Holds.MASK, nullable=0, stored=0, ticks=0, schemes=may_have_runs)


def _is_constant(arrays: Arrays, found: Found) -> Flags:
    """Which arrays are constant. Equal strings are left to a dictionary with constant codes."""
    is_null = (found.nulls == arrays.count) & (arrays.count > 0)
    is_constant: Flags = is_null | ((found.runs == 1) & (found.is_wide == 0))
    return is_constant


def _is_sequence(arrays: Arrays, found: Found) -> Flags:
    """Which arrays rise or fall by one step, without wrapping around, which readers refuse."""
    is_signed, span = arrays.holds == Holds.SIGNED, found.high - ~found.inverted_low
    is_even = (found.breaks_sequence == 0) & (found.nulls == 0) & (found.runs > 1)
    step = np.where(is_signed, np.abs(found.step), found.step)
    fits = (step > 0) & (step < _LONGEST_STEP) & (span == step * (arrays.count - 1))
    fits &= ~is_signed | (span >> np.maximum(8 * arrays.stored - 1, 0) == 0)
    is_sequence: Flags = is_even & fits & (is_signed | (arrays.holds == Holds.UNSIGNED))
    return is_sequence


def _bits(arrays: Arrays, found: Found) -> Ints:
    """Estimates the bits that each value takes, without runs or a dictionary."""
    count, whole = np.maximum(arrays.count, 1), 8 * arrays.stored
    packed = found.b + -(-found.patches * (32 + whole) // count)
    bits = np.where(found.operation == Operation.PACK, packed, whole)
    # A row of text also has an offset.
    text = 16 + 8 * np.where(found.symbols, found.code_bytes, found.text_bytes) // count
    return np.maximum(np.where(arrays.holds == Holds.TEXT, text, bits), 1)

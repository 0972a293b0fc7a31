"""The encodings that store a value once for many rows: runs, a common value, and a dictionary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tailrace.kernels.encode.dictionary import build_dictionaries
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.write import messages
from tailrace.kernels.vortex.write.arrays import (
    Arrays,
    Flags,
    Holds,
    Operation,
    Scheme,
    bit_lengths,
    numbers,
)
from tailrace.kernels.vortex.write.forest import Buffers
from tailrace.kernels.vortex.write.leaves import patches_field
from tailrace.kernels.vortex.write.measure import Found
from tailrace.kernels.vortex.write.schemes import Batch, Offer
from tailrace.kernels.vortex.write.work import SAMPLES, Work

MOST_ENTRIES = 2**16 - 1  # so that the codes have 16 bits, with one to spare for null
_MOST_DICTIONARY_BYTES = 2 << 20
_HANDICAP = 1.1
# If a sample is drawn from one of these numbers of equally likely values, _SEEN says how many
# distinct values it is expected to have.
_POPULATIONS = 2 ** np.arange(0, 32, 0.25)
_SEEN = -_POPULATIONS * np.expm1(-SAMPLES / _POPULATIONS)


class Coded(NamedTuple):
    """The codes and values of the arrays that got a dictionary. A null is the last entry."""

    has_one: Flags
    codes: Arrays
    values: Arrays


def dictionaries_of(work: Work, arrays: Arrays, nulls: Ints, most_entries: Ints) -> Coded:
    """Builds the arrays' dictionaries, and waits. The arrays must have no `rows` and no `bias`."""
    values = np.stack([arrays.data, arrays.offsets, arrays.validity, arrays.width], axis=1)
    built = build_dictionaries(
        work.device, values, arrays.first, arrays.count, most_entries, _MOST_DICTIONARY_BYTES
    )
    entries = built.sizes(work.device)[0]
    has_one = entries > 0
    if has_one.any():
        work.kept.append(built)
    arrays, entries, has_null = arrays[has_one], entries[has_one], nulls[has_one] > 0
    codes = arrays.over(built.codes[has_one], 4, holds=Holds.UNSIGNED, stored=0, nullable=0)
    codes = codes.but(fill=entries * has_null, schemes=Scheme.OF_CODES)
    listed = arrays.at(built.first_rows[has_one], entries, schemes=Scheme.OF_VALUES, validity=0)
    return Coded(has_one, codes, listed.but(count=entries + has_null))


def dictionary(batch: Batch) -> Iterator[Offer]:
    forest = batch.work.forest

    def offer(members: Ints, coded: Coded) -> Offer:
        def build(_: Ints, codes: Ints, values: Ints) -> Ints:
            metadata = messages.fields({1: coded.values.count, 2: forest.details(codes), 3: 0})
            return forest.add("dict", len(members), [codes, values], metadata)

        return Offer(members, build, [coded.codes, coded.values], _HANDICAP)

    for members, arrays, found in batch.where(_dictionary_may_pay(batch)):
        # With more entries, a code would be as wide as its value.
        most = np.minimum(1 << np.minimum(batch.bits[members] - 1, 16), arrays.count * 3 // 4)
        coded = dictionaries_of(batch.work, arrays, found.nulls, np.minimum(most, MOST_ENTRIES))
        if len(coded.codes):
            yield offer(members[coded.has_one], coded)


def _dictionary_may_pay(batch: Batch) -> Flags:
    """Estimates from a sample whether a dictionary pays, which spares most arrays a hash table."""
    count, distinct = batch.arrays.count, batch.found.distinct
    entries = np.where(count <= SAMPLES, distinct, np.interp(distinct, _SEEN, _POPULATIONS))
    entry_bits = np.maximum(batch.bits, np.minimum(8 * batch.arrays.stored, 2 * batch.bits))
    bits = count * np.ceil(np.log2(np.maximum(entries, 1))) + entries * entry_bits
    is_smaller = (_HANDICAP * bits < count * batch.bits) & (entries < MOST_ENTRIES)
    is_bits = (batch.arrays.holds == Holds.BOOL) | (batch.arrays.holds == Holds.MASK)
    may_pay: Flags = batch.tries(Scheme.TRY_DICTIONARY) & ~is_bits & is_smaller
    return may_pay


def runs(batch: Batch) -> Iterator[Offer]:
    work = batch.work

    def offer(members: Ints, arrays: Arrays, found: Found) -> Offer:
        last_rows = work.select(arrays.but(operation=Operation.RUN_ENDS), found.runs)
        ends = numbers(last_rows, found.runs, 4, bias=-1, stored=0, schemes=Scheme.TRY_PACKING)

        def build(_: Ints, ends: Ints, values: Ints) -> Ints:
            metadata = messages.fields({1: work.forest.details(ends), 2: found.runs})
            return work.forest.add("runend", len(members), [ends, values], metadata)

        values = arrays.at(last_rows, found.runs, schemes=Scheme.OF_VALUES)
        return Offer(members, build, [ends, values], _HANDICAP)

    found = batch.found
    may_pay = _may_pay(batch, found.runs) & (found.runs <= found.others + 1)
    return (offer(*chosen) for chosen in batch.where(may_pay))


def sparse(batch: Batch) -> Iterator[Offer]:
    work = batch.work

    def offer(members: Ints, arrays: Arrays, found: Found) -> Offer:
        jobs = arrays.but(operation=Operation.UNLIKE, a=found.mode, b=found.is_mode_valid)
        rows = work.select(jobs, found.others)
        positions = numbers(rows, found.others, 4, stored=0, schemes=Scheme.TRY_PACKING)

        def build(_: Ints, positions: Ints, values: Ints) -> Ints:
            metadata = patches_field(1, found.others, work.forest.details(positions))
            fill = messages.scalar(
                arrays.holds, arrays.stored, found.mode, found.is_mode_valid != 0
            )
            buffers = [Buffers.of_messages(fill)]
            return work.forest.add("sparse", len(members), [positions, values], metadata, buffers)

        values = arrays.at(rows, found.others, schemes=Scheme.OF_VALUES)
        return Offer(members, build, [positions, values], _HANDICAP)

    found = batch.found
    may_pay = _may_pay(batch, found.others) & (found.runs > found.others + 1)
    return (offer(*chosen) for chosen in batch.where(may_pay))


def _may_pay(batch: Batch, kept: Ints) -> Flags:
    """Whether `kept` values with their positions may take less room than all the values."""
    count, holds = batch.arrays.count, batch.arrays.holds
    bits = batch.bits + (batch.found.nulls > 0)
    is_smaller = _HANDICAP * kept * (bit_lengths(count) + bits) < count * bits
    is_word = (holds != Holds.TEXT) & (holds != Holds.DECIMAL)
    may_pay: Flags = batch.tries(Scheme.TRY_RUNS) & is_word & is_smaller
    return may_pay

"""The operations on text, on the host. Those that can fail also give the rows in which they do.

Text is an array of large binary, and a number an array of int64. Either may have one value for all.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.compute.expressions.operations import text_arrays as arrays
from tailrace.kernels.compute.expressions.operations.ranges import Flags
from tailrace.kernels.compute.expressions.operations.text_arrays import (
    Characters,
    Integers,
    blanked,
    per_row,
    sizes_of,
    spread,
)

MAX_TEXT_BYTES = 1 << 30  # of one value that a function builds
FAR = 1 << 32  # more characters than any text has
_SPACES = [0x20, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000]
Checked: TypeAlias = tuple[Any, Flags]


def length(text: pa.Array) -> Integers:
    return Characters(text).lengths


def first_code_point(text: pa.Array) -> Integers:
    first = Characters(left(text, np.ones(1, np.int64)))
    return np.where(first.lengths, np.append(first.codes(), 0)[first.firsts[:-1]], -1)


def left(text: pa.Array, count: Integers) -> pa.Array:
    found = Characters(spread(text, count))
    return found.between(0, np.where(count < 0, found.lengths + count, count))


def right(text: pa.Array, count: Integers) -> pa.Array:
    found, count = Characters(spread(text, count)), count.clip(-FAR, FAR)
    return found.between(np.where(count < 0, 0, found.lengths) - count, FAR)


def sliced(text: pa.Array, first: Integers, last: Integers) -> pa.Array:
    found = Characters(spread(text, first, last))
    first, last = (np.where(end < 0, found.lengths + 1 + end, end) for end in (first, last))
    return found.between(first - 1, last)


def substring(text: pa.Array, first: Integers, count: Integers) -> Checked:
    found = Characters(spread(text, first, count))
    start = first + np.where(first < 0, found.lengths, -1)
    is_far = (np.minimum(first, count) < -FAR) | (np.maximum(first, count) >= FAR)
    return found.between(start + np.minimum(count, 0), start + np.maximum(count, 0)), is_far


def trim(sides: tuple[bool, bool], text: pa.Array, characters: pa.Array | None = None) -> pa.Array:
    found = Characters(text if characters is None else spread(text, characters))
    codes, listed = found.codes(), np.array(_SPACES)
    if characters is not None:
        sets = Characters(characters)
        listed = sets.codes()
        if len(characters) != 1:
            codes, listed = found.rows() * FAR + codes, sets.rows() * FAR + listed
    kept = np.concatenate([[-1], np.flatnonzero(~np.isin(codes, listed)), [len(codes)]])
    places, firsts = np.searchsorted(kept, found.firsts), found.firsts[:-1]
    start = kept[places[:-1]] - firsts if sides[0] else 0
    return found.between(start, kept[places[1:] - 1] + 1 - firsts if sides[1] else FAR)


def has_prefix(text: pa.Array, part: pa.Array) -> Flags:
    return per_row(bytes.startswith, text, part).astype(bool)


def has_suffix(text: pa.Array, part: pa.Array) -> Flags:
    if len(part) != 1:
        return per_row(bytes.endswith, text, part).astype(bool)
    return np.asarray(pc.ends_with(text, part[0].as_py()))


def _find(text: pa.Array, part: pa.Array) -> Integers:
    if len(part) != 1:
        return per_row(bytes.find, text, part).astype(np.int64)
    return np.asarray(pc.find_substring(text, part[0].as_py()))


def contains(text: pa.Array, part: pa.Array) -> Flags:
    return _find(text, part) >= 0


def position(text: pa.Array, part: pa.Array) -> Integers:
    at, (offsets, data) = _find(text, part), arrays.buffers(spread(text, part))
    return np.where(at < 0, 0, length(arrays.spans(data, offsets[:-1], offsets[:-1] + at)) + 1)


def split_part(text: pa.Array, separator: pa.Array, number: Integers) -> pa.Array:
    text, is_empty = spread(text, separator, number), sizes_of(separator) == 0
    if is_empty.all():
        return sliced(text, number, number)
    if len(separator) != 1:
        found = pa.array(per_row(_part, text, separator, number), pa.large_binary())
        return pc.if_else(is_empty, sliced(text, number, number), found)
    parts = pc.split_pattern(text, separator[0].as_py())
    firsts = np.asarray(parts.offsets)
    counts = np.diff(firsts)
    index = np.where(number < 0, counts + number, number - 1)
    places = pa.array(firsts[:-1] + index, mask=(index < 0) | (index >= counts))
    return parts.values.take(places).fill_null(arrays.EMPTY)


def _part(text: bytes, separator: bytes, number: int) -> bytes:
    parts = text.split(separator) if separator else []
    return parts[number - (number > 0)] if 0 < abs(number) <= len(parts) else b""


def like(text: pa.Array, pattern: pa.Array, escape: Integers) -> Checked:
    from tailrace.kernels.compute.expressions.operations.text_like import match_rows

    outcomes = np.empty(arrays.row_count(text, pattern), np.int8)
    texts, patterns = arrays.buffers(text), arrays.buffers(pattern)
    for array in (*texts, *patterns):
        array.flags.writeable = False  # so that one compiled function serves all
    match_rows(*texts, *patterns, int(escape[0]), outcomes)
    return outcomes > 0, outcomes < 0


def concat(*parts: pa.Array) -> Checked:
    is_long = np.asarray(sum(map(sizes_of, parts))) > MAX_TEXT_BYTES
    parts = tuple(blanked(part, is_long) for part in parts)
    return vectors.on_text(pc.binary_join_element_wise, *parts, pa.array([arrays.EMPTY])), is_long


def repeat(text: pa.Array, times: Integers) -> Checked:
    sizes = sizes_of(text)
    times = np.where(sizes, times.clip(0, MAX_TEXT_BYTES + 1), 0)
    is_long = sizes * times > MAX_TEXT_BYTES
    return vectors.on_text(pc.binary_repeat, text, pa.array(np.where(is_long, 0, times))), is_long


def padding(text: pa.Array, count: Integers) -> Checked:
    lengths = length(text)
    times, extra = np.divmod(np.maximum(count, 0), np.maximum(lengths, 1))
    whole, is_long = repeat(text, times)
    found, is_longer = concat(whole, left(text, extra))
    return found, is_long | is_longer | ((lengths == 0) & (count > 0))


def replace(text: pa.Array, old: pa.Array, new: pa.Array) -> Checked:
    is_constant = len(old) == len(new) == 1 and old[0].as_py()
    if is_constant:
        counts = np.asarray(pc.count_substring(text, old[0].as_py()))
    else:
        counts = np.where(sizes_of(old), per_row(bytes.count, text, old).astype(np.int64), 0)
    is_long = sizes_of(text) + counts * (sizes_of(new) - sizes_of(old)) > MAX_TEXT_BYTES
    text = blanked(text, is_long)
    if is_constant:
        return pc.replace_substring(text, old[0].as_py(), new[0].as_py()), is_long
    return pa.array(per_row(bytes.replace, text, old, new, counts), pa.large_binary()), is_long


def character(codes: Integers) -> Checked:
    is_sound = arrays.is_code_point(codes)
    codes = np.where(is_sound, codes, 0)
    offsets = arrays.offsets_of(arrays.encoded_sizes(codes))
    return arrays.from_buffers(offsets, arrays.encoded(codes)), ~is_sound


def change_case(first_letter: str, table: bytes, text: pa.Array) -> Checked:
    """Changes case by our own table, since PyArrow's follow whichever Unicode it was built with."""
    # PyArrow's ASCII functions will not do either: they give wrong offsets if the first is not 0.
    offsets, data = arrays.buffers(text)
    is_changed = data - np.uint8(ord(first_letter)) < 26
    text = arrays.from_buffers(offsets, data ^ is_changed * np.uint8(0x20))
    found = Characters(text)
    if not found.is_ascii:
        codes = found.codes()
        shifts = arrays.shifts(codes, table)
        text = found.changed(shifts != 0, (codes + shifts)[shifts != 0])
    return text, sizes_of(text) > MAX_TEXT_BYTES


def translate(text: pa.Array, old: pa.Array, new: pa.Array) -> Checked:
    found = Characters(spread(text, old, new))
    olds, news = Characters(spread(old, new)), Characters(spread(new, old))
    rows, codes = olds.rows(), found.codes()
    places = np.arange(len(rows)) - olds.firsts[rows]
    places = np.where(places < news.lengths[rows], places + news.firsts[rows], -1)
    keys, firsts = np.unique(rows * FAR + olds.codes(), return_index=True)
    codes = codes if len(olds.lengths) == 1 else found.rows() * FAR + codes
    changes = np.isin(codes, keys)
    chosen = places[firsts[np.searchsorted(keys, codes[changes])]]
    text = found.changed(changes, np.append(news.codes(), -1)[chosen])
    return text, sizes_of(text) > MAX_TEXT_BYTES


def reverse(joining: bytes, text: pa.Array) -> Checked:
    found, is_bad = Characters(text), sizes_of(text) > MAX_TEXT_BYTES
    if found.is_ascii:
        return pc.binary_reverse(text), is_bad
    rows, has_others = found.rows(), np.zeros(len(text), bool)
    is_bad[rows[arrays.shifts(found.codes(), joining) != 0]] = True
    has_others[np.repeat(np.arange(len(text)), sizes_of(text))[found.data >= 0x80]] = True
    is_bad |= has_others & np.asarray(pc.match_substring(text, b"\r\n"))
    order = (found.firsts[:-1] + found.firsts[1:] - 1)[rows] - np.arange(len(rows))
    _, data = arrays.buffers(arrays.from_buffers(found.starts, found.data).take(order))
    return arrays.from_buffers(found.offsets, data), is_bad

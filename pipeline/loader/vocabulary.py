"""Text as codes: a value's code is its place in the column's vocabulary."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.rows.gather import gathered_column
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.loader.lists import holds_lists, items_of

Words: TypeAlias = list[str | None]  # None stands for a null, and for text that is not listed

MOST_FOUND_WORDS = 1_000_000


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def has_text(kind: pa.DataType) -> bool:
    """Whether it is text, or lists of text."""
    return is_text(storage_type(kind).value_type if holds_lists(kind) else kind)


class DistinctTexts:
    """Collects a column's vocabulary from its parts."""

    def __init__(self, name: str) -> None:
        self._name, self._found = name, set[str | None]()

    def add(self, column: Column) -> None:
        texts = items_of(column) if holds_lists(column.type) else column
        if len(texts):
            (distinct,) = keys_of(texts.device, [texts], len(texts)).distinct()
            self._found.update(distinct.to_arrow()[: MOST_FOUND_WORDS + 1].to_pylist())
        if len(self._found) > MOST_FOUND_WORDS:
            raise UsageError(
                f"column {self._name!r} has over {MOST_FOUND_WORDS:,} distinct texts, which is too "
                "many to make a vocabulary of; drop it, or give its vocabulary in `vocabularies`"
            )

    def add_null(self) -> None:
        self._found.add(None)

    def words(self) -> Words:
        """In the order of their code points, with None last."""
        texts = sorted(word for word in self._found if word is not None)
        return [*texts, None] if None in self._found else [*texts]


class Coder:
    """Looks a column's texts up in a vocabulary, on a device or on the CPU."""

    def __init__(self, device: Device | None, words: Words) -> None:
        self._other = words.index(None) if None in words else None
        # A null matches nothing in a lookup. One is added so that the table is never empty.
        keys = _column(device, pa.array([*words, None], pa.large_string()))
        self._index = keys_of(device, [keys], len(keys)).build()
        groups = self._index.groups.of_rows
        codes = np.empty(self._index.groups.size, np.int64)
        codes[device.download(groups) if device else groups] = np.arange(len(keys))
        self._codes = _column(device, pa.array(codes))

    def codes(self, texts: Column) -> Column:
        """An int64 column without nulls."""
        if not len(texts):
            return _column(texts.device, pa.array([], pa.int64()))
        groups = self._index.probe(keys_of(texts.device, [texts], len(texts)))
        codes = gathered_column(self._codes, groups, may_be_null=True)
        if self._other is not None:
            return codes.fill_null(self._other)
        if codes.null_count:
            text = texts.to_arrow().filter(codes.to_arrow().is_null())[0].as_py()
            shown = "a null" if text is None else repr(text[:80])
            raise DataError(
                f"it has {shown}, which is not in its vocabulary; add it, or add None to stand for "
                "nulls and for all other text"
            )
        return codes


def _column(device: Device | None, array: pa.Array) -> Column:
    return Table.from_arrow(device, pa.table([array], ["values"])).columns[0]

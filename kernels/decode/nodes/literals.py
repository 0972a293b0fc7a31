"""Arrays that the host holds: nested constants, and chunks that the CPU decoded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.upload import upload_column
from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.node import Deferred, Node, starts_of
from tailrace.kernels.runtime.device import Ints

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder


class Literal(Deferred):
    """Values that are uploaded from the host, given as a flat PyArrow array for each chunk."""

    def __init__(self, dtype: DType, arrays: Sequence[pa.Array]) -> None:
        super().__init__(dtype, np.array([len(array) for array in arrays]))
        self._arrays = arrays

    @classmethod
    def of_words(cls, rows: Sequence[Ints]) -> Literal:
        # `pa.array` would import pandas, which takes longer than most reads.
        buffers = ((len(row), [None, pa.py_buffer(row.tobytes())]) for row in rows)
        return cls(dtypes.integer(8), [pa.Array.from_buffers(pa.int64(), *b) for b in buffers])

    def resolve(self, decoder: Decoder) -> Node:
        column = upload_column(decoder.device, pa.chunked_array(self._arrays))
        return decoder.view(column, self.dtype, starts_of(self.length), self.length)


class FieldValues(Deferred):
    """A short array of 64-bit integers for each chunk, whose value k is this node's field k.

    It serves where a `Literal` would, but a recipe can fill its fields in for other chunks.
    """

    def resolve(self, decoder: Decoder) -> Node:
        table = np.array(self.fields, np.int64).reshape(-1, len(self.length))
        return Literal.of_words(list(table.T)).resolve(decoder)

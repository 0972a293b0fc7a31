"""What the decoder asks of a file format: where a column's bytes lie, and how to decode them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.node import ColumnPlan
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.storage.refusals import Unsupported
from tailrace.kernels.storage.source import ByteSource


class Chunks(Protocol):
    """The chunks that hold some rows of a column, as the format has located them."""

    @property
    def dtype(self) -> DType: ...

    @property
    def length(self) -> int:
        """The number of those rows."""

    def segments(self) -> Ints:
        """The numbers of the segments that it takes to decode them."""

    def starts(self) -> Ints:
        """Those of the rows, counted from 0 and ascending, at which a chunk begins."""


class ColumnSlice(NamedTuple):
    """Some rows of a column, or all that are wanted."""

    column: int
    ranges: Sequence[range]
    chunks: Chunks
    segments: Ints
    nbytes: int  # as stored


# A format calls this for chunks that have no kernel, and decodes them on the CPU only if it returns
# true. A dry run returns false, and any values of the right type will then do.
FallBack: TypeAlias = Callable[[Unsupported], bool]
SlicePlanner: TypeAlias = Callable[[ColumnSlice, FallBack], ColumnPlan]


class ChunkedFile(ABC):
    """The wanted columns of an open file, numbered from 0.

    Its data lies in segments: numbered ranges of bytes, each of which goes to the device whole.
    Its methods raise `Refused` for a damaged file, and the caller adds which file and column it is.
    """

    path: str  # for messages
    source: ByteSource
    column_names: Sequence[str]
    segment_offsets: Ints
    segment_lengths: Ints

    @abstractmethod
    def locate(self, column: int, ranges: Sequence[range]) -> Chunks:
        """The rows of the ranges, end to end."""

    def read_ahead(self, device: Device, segments: Ints) -> Transfer | None:
        """Metadata for planning these segments. The caller sends and finishes it before that."""
        return None

    @abstractmethod
    def planner(self, device: Device, segments: Ints, addresses: Ints) -> SlicePlanner:
        """For slices within these segments, each of which will be at its address on the device."""

    def stored_bytes(self, segments: Ints) -> int:
        """Each segment is counted once."""
        is_used = np.zeros(len(self.segment_lengths), bool)
        is_used[segments] = True
        return int(self.segment_lengths[is_used].sum())

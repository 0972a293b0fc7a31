"""What the decoder asks of a file format: where a column's bytes lie, and how to decode them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.node import ColumnPlan
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.staging import Staging, Transfer
from tailrace.kernels.storage.refusals import Unsupported
from tailrace.kernels.storage.source import ByteSource


class Chunks(Protocol):
    """The chunks that hold some rows of a column, as the format has located them."""

    @property
    def dtype(self) -> DType: ...

    @property
    def length(self) -> int:
        """The number of wanted rows."""

    def segments(self) -> Ints:
        """The numbers of the segments that must be uploaded to decode these chunks."""

    def starts(self) -> Ints:
        """The wanted rows at which a chunk begins, counted from 0 and ascending."""


class ColumnSlice(NamedTuple):
    """The wanted rows of one column, or a part of them if the column is too large for a wave."""

    column: int
    ranges: Sequence[range]
    chunks: Chunks
    segments: Ints
    nbytes: int  # the size of those segments in the file


# A format calls this with a column's number for chunks that have no kernel, and decodes them on the
# CPU only if it returns true. A dry run returns false, and any values of the right type will do.
FallBack: TypeAlias = Callable[[int, Unsupported], bool]
# This gives the plans of some slices. It adds the column's name to an error.
SlicePlanner: TypeAlias = Callable[[FallBack], Iterable[ColumnPlan]]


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
        """Finds the chunks that hold those rows. The ranges are read end to end."""

    def read_ahead(self, staging: Staging, segments: Ints) -> Transfer | None:
        """Prepares to read the metadata that planning these segments needs, if that pays.

        The caller sends the transfer, and finishes it before any planning.
        """
        return None

    @abstractmethod
    def planner(
        self,
        staging: Staging | None,
        slices: Sequence[ColumnSlice],
        segments: Ints,
        addresses: Ints,
    ) -> tuple[SlicePlanner, Transfer | None]:
        """A function that plans these slices, given the device address of each of their segments.

        Given `staging`, it may come with work for its threads, which the caller must finish first.
        """

    @abstractmethod
    def stored_bytes(self, segments: Ints) -> int:
        """The size of these segments in the file. One that is listed twice is counted once."""

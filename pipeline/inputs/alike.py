"""Neighbouring local files that one parse can open and survey, and that one read can decode.

What is known of them is kept in arrays, since an object for each would take longer than the read.
This only saves time. A file that is unusual or damaged is left to its own `InputFile`, which
gives the same rows or says what is wrong.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.joined import JOINED_NAME, JoinedSource, Unlike
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import Refused, naming, require
from tailrace.kernels.storage.tails import TailRule, Tails, read_tails
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.inputs.file import InputFile

FEWEST_FILES = 8  # fewer would not repay compiling the parser
MOST_FILES = 512  # a read holds all its files open, and a process is often allowed only 1,024
# Reading a larger file takes longer than planning it does.
_LARGEST_BYTES = 128 << 20
CHANGED = "one of them has changed since it was opened"
# A file's row of facts starts with the numbers of its `Version`.
VERSION, SIZE, TAIL_BYTES, ROWS, FACTS = slice(3), 0, 3, 4, 5


class OpenFiles(NamedTuple):
    """What `Alike` reads from. It checks that the files still have their `rows`."""

    source: JoinedSource
    tails: Tails
    rows: Ints


class WholeSizes(NamedTuple):
    """What each file's `Extent` would say of all its rows."""

    are_known: NDArray[np.bool_]  # any other file must be surveyed alone
    row_bytes: NDArray[np.float64]
    joinable_rows: Ints


@dataclass(frozen=True)
class Alike(ABC):
    """What files must share to be read as one. Formats subclass it."""

    likeness: object  # the schema as it is stored, and the writer or its list of encodings
    schema: pa.Schema
    tail_rule: ClassVar[TailRule]

    @classmethod
    @abstractmethod
    def opened(cls, tails: Tails) -> AlikeFiles | None:
        """It may raise `Unlike`, or what a damaged file does."""

    @abstractmethod
    def pruned(
        self, files: OpenFiles, schema: pa.Schema, conditions: Sequence[Program]
    ) -> tuple[Ints, Ints]:
        """How many rows of each file are left; and where none is, how many bytes that saves."""

    @abstractmethod
    def load(
        self, device: Device, schema: pa.Schema, files: OpenFiles, ranges: Sequence[range]
    ) -> Table:
        """The ranges count the rows of all the files. Nothing falls back to the CPU."""

    @contextlib.contextmanager
    def open(self, paths: Sequence[str], facts: Ints) -> Iterator[OpenFiles]:
        """Before the block ends, whoever reads them must check their versions."""
        with naming(JOINED_NAME), JoinedSource(paths) as source:
            tails = source.open(facts[:, SIZE].copy(), facts[:, TAIL_BYTES].copy())
            require(self.tail_rule.measure(tails) == tails.lengths, CHANGED)
            try:
                yield OpenFiles(source, tails, facts[:, ROWS])
            except Unlike:
                raise Refused(CHANGED) from None


class AlikeFiles(ABC):
    """What one parse has learnt of some files, which it numbers from 0."""

    alike: Alike
    rows: Ints

    @abstractmethod
    def file(self, index: int, location: Location) -> InputFile:
        """As if it had been opened alone."""

    @abstractmethod
    def block_rows(self, index: int) -> Ints:
        """Those of the pieces between which a file is best cut."""

    @abstractmethod
    def whole_sizes(self, schema: pa.Schema) -> WholeSizes:
        """They mean nothing for a file without rows."""


class Batch(NamedTuple):
    """Files that were opened together."""

    numbers: Ints  # ascending
    facts: Ints
    files: AlikeFiles


def open_alike(kind: type[Alike], paths: Sequence[str], numbers: Sequence[int]) -> Iterator[Batch]:
    """Among the paths of those numbers. A file that is in no batch must be opened alone."""
    for start in range(0, len(numbers), MOST_FILES):
        own = numbers[start : start + MOST_FILES]
        tails, versions = read_tails([paths[number] for number in own], kind.tail_rule)
        usual = np.flatnonzero((tails.lengths > 0) & (tails.sizes <= _LARGEST_BYTES))
        for chosen, files in _opened(kind, tails, usual):
            facts = np.column_stack([versions[chosen], tails.lengths[chosen], files.rows])
            yield Batch(np.array(own)[chosen], facts, files)


def _opened(kind: type[Alike], tails: Tails, chosen: Ints) -> list[tuple[Ints, AlikeFiles]]:
    if len(chosen) < FEWEST_FILES // 2:
        return []
    starts: Sequence[int] = [len(chosen) // 2]  # if a file is unusual, one half is free of it
    with contextlib.suppress(FileError), storage_errors(JOINED_NAME), naming(JOINED_NAME):
        try:
            files = kind.opened(tails.only(chosen))
        except Unlike as unlike:
            starts = unlike.starts
        else:
            return [(chosen, files)] if files else []
    return [found for part in np.split(chosen, starts) for found in _opened(kind, tails, part)]

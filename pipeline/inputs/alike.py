"""Neighbouring local files that one parse can open and survey, and that one read can decode.

Facts about them are kept in arrays, since making an object for each would take longer than the
read. All this only saves time: a file that is unusual or damaged is left to its own `InputFile`,
which gives the same rows or says what is wrong.
"""

from __future__ import annotations

import contextlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.joined import JOINED_NAME, JoinedSource, Unlike
from tailrace.kernels.storage.location import Location, Version
from tailrace.kernels.storage.many_files import SIZE, VERSION, identities_of
from tailrace.kernels.storage.refusals import Refused, naming, require
from tailrace.kernels.storage.tails import FileTails, TailRule, read_tails
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.inputs.file import InputFile
from tailrace.pipeline.inputs.recent_parses import recall, remember

Parse = TypeVar("Parse")  # the parsed metadata of several files, which threads and reads share

FEWEST_FILES = 8  # fewer would not repay compiling the parser
MOST_FILES = 512  # a read holds all its files open, and a process is often allowed only 1,024
# Reading a larger file takes longer than planning it does.
_LARGEST_BYTES = 128 << 20
_CHANGED = "one of them has changed since it was opened"
# An array of "facts" has a row for each file. Its first columns are the numbers of the file's
# `Version`. These are the places of the other two, and the number of columns.
TAIL_BYTES, ROWS, FACTS = 3, 4, 5


class WholeSizes(NamedTuple):
    """For each file of a batch, what its `Extent` would be if all its rows were read."""

    are_known: NDArray[np.bool_]  # any other file must be surveyed alone
    row_bytes: NDArray[np.float64]
    joinable_rows: Ints


@dataclass(frozen=True)
class Alike(ABC, Generic[Parse]):
    """What files must have in common to be read as one, and the methods that read them so.

    Each format has a subclass. Files can be joined if their `Alike`s are equal.
    """

    likeness: object  # the schema as it is stored, and the writer or its list of encodings
    schema: pa.Schema
    tail_rule: ClassVar[TailRule]

    @classmethod
    @abstractmethod
    def parsed(cls, tails: FileTails) -> Parse:
        """Parses the files' metadata.

        Raises `Unlike` if they differ, or the error of a bad file.
        """

    @classmethod
    @abstractmethod
    def opened(cls, parse: Parse, tails: FileTails, /) -> AlikeFiles | None:
        """Describes the parsed files, or returns None if they must be opened one by one.

        It may raise as `parsed` does.
        """

    @abstractmethod
    def describes(self, parse: Parse, rows: Ints, /) -> bool:
        """Whether the files are of this kind, and have those rows."""

    @abstractmethod
    def pruned(
        self,
        parse: Parse,
        source: JoinedSource,
        schema: pa.Schema,
        conditions: Sequence[Program],
        /,
    ) -> tuple[Ints, Ints]:
        """Returns each file's rows that statistics leave, and the bytes saved if none is left."""

    @abstractmethod
    def load(
        self,
        device: Device,
        parse: Parse,
        source: JoinedSource,
        schema: pa.Schema,
        ranges: Sequence[range],
        /,
    ) -> Table:
        """Decodes rows, which are numbered through all the files. Nothing falls back to the CPU."""

    @contextlib.contextmanager
    def open(
        self, paths: Sequence[str], facts: Ints, pinned_on: tuple[str, int]
    ) -> Iterator[tuple[Parse, JoinedSource]]:
        """Opens the files as one source. Raises if any is not of the version that `facts` has."""
        with naming(JOINED_NAME), JoinedSource(paths) as source:
            key, seen_at, identities = (type(self), *paths), time.time_ns(), source.open()
            require(identities[:, SIZE] == facts[:, SIZE], _CHANGED)
            if (parse := recall(key, lambda: identities)) is None:
                tails = source.tails(facts[:, TAIL_BYTES].copy())
                require(self.tail_rule.measure(tails) == tails.lengths, _CHANGED)
                try:
                    parse = self.parsed(tails)
                except Unlike:
                    raise Refused(_CHANGED) from None
                remember(key, identities, seen_at, parse, len(tails.data))
            require(self.describes(parse, facts[:, ROWS]), _CHANGED)
            yield parse, source
            require(source.finish() == identities, _CHANGED)
        for k in np.flatnonzero((identities[:, VERSION] != facts[:, VERSION]).any(axis=1)).tolist():
            # On another machine, a sound copy can have another version. On this one, the file
            # changed.
            with naming(JOINED_NAME):
                require(pinned_on[0] != os.uname().nodename, _CHANGED)
            version = Version(*facts[k, VERSION].tolist())
            Location(paths[k], None, version, pinned_on).require_pinned()


class AlikeFiles(ABC):
    """What one parse has learnt of some files, which it numbers from 0."""

    alike: Alike[Any]
    rows: Ints

    @abstractmethod
    def file(self, index: int, location: Location) -> InputFile:
        """Returns one file's `InputFile`, as if it had been opened alone."""

    @abstractmethod
    def block_rows(self, index: int) -> Ints:
        """Returns the row counts of a file's blocks, between which it is best cut."""

    @abstractmethod
    def whole_sizes(self, schema: pa.Schema) -> WholeSizes:
        """Returns each file's sizes for those columns.

        They mean nothing for a file without rows.
        """


class Batch(NamedTuple):
    """Files that were opened together."""

    numbers: Ints  # ascending
    facts: Ints
    files: AlikeFiles


def open_alike(
    kind: type[Alike[Any]], paths: Sequence[str], numbers: Sequence[int]
) -> Iterator[Batch]:
    """Opens the paths with those numbers in batches. A file in no batch must be opened alone."""
    for start in range(0, len(numbers), MOST_FILES):
        own = numbers[start : start + MOST_FILES]
        for batch in _batches(kind, [paths[number] for number in own]):
            yield batch._replace(numbers=np.array(own)[batch.numbers])


def _batches(kind: type[Alike[Any]], paths: Sequence[str]) -> list[Batch]:
    key, seen_at = (Batch, kind, *paths), time.time_ns()
    batches: list[Batch] = recall(key, lambda: identities_of(paths)) or []
    if batches:
        return batches
    tails, identities = read_tails(paths, kind.tail_rule)
    usual = np.flatnonzero((tails.lengths > 0) & (tails.sizes <= _LARGEST_BYTES))
    for chosen, parse, files in _opened(kind, tails, usual):
        facts = np.column_stack([identities[chosen, VERSION], tails.lengths[chosen], files.rows])
        batches.append(Batch(chosen, facts, files))
        if len(chosen) == len(paths):  # keeping only some would keep all the files' tails alive
            remember((kind, *paths), identities, seen_at, parse, len(tails.data))
    remember(key, identities, seen_at, batches, len(tails.data))
    return batches


def _opened(
    kind: type[Alike[Parse]], tails: FileTails, chosen: Ints
) -> list[tuple[Ints, Parse, AlikeFiles]]:
    if len(chosen) < FEWEST_FILES // 2:
        return []
    starts: Sequence[int] = [len(chosen) // 2]  # if a file is unusual, one half is free of it
    with contextlib.suppress(FileError), storage_errors(JOINED_NAME), naming(JOINED_NAME):
        try:
            files = kind.opened(parse := kind.parsed(own := tails.only(chosen)), own)
        except Unlike as unlike:
            starts = unlike.starts
        else:
            return [(chosen, parse, files)] if files else []
    return [found for part in np.split(chosen, starts) for found in _opened(kind, tails, part)]

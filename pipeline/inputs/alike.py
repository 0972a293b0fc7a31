"""Neighbouring local files that one parse can open and survey, and that one read can decode.

This only saves time. A file that is unusual or damaged is left to its own `InputFile`, which
gives the same rows or says what is wrong.
"""

from __future__ import annotations

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.joined import JOINED_NAME, JoinedSource, Unlike
from tailrace.kernels.storage.location import Location, Version, here_and_now
from tailrace.kernels.storage.refusals import Refused, naming
from tailrace.kernels.storage.source import OPENING_FLAGS
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.inputs.file import InputFile, Survey
from tailrace.pipeline.inputs.parallel import in_parallel

FEWEST_FILES = 8  # fewer would not repay compiling the parser
MOST_FILES = 512  # a read holds all its files open, and a process is often allowed only 1,024
# Reading a larger file takes longer than planning it does.
_LARGEST_BYTES = 128 << 20
CHANGED = "one of them has changed since it was opened"

TailReader: TypeAlias = Callable[[int, int], bytes | None]  # from a descriptor and a size


class Tails(NamedTuple):
    """The metadata of some files, not yet parsed."""

    locations: Sequence[Location]  # pinned just before it was read
    data: Sequence[bytes]

    @property
    def sizes(self) -> Ints:
        return np.array([place.version.size for place in self.locations if place.version])


@dataclass(frozen=True)
class Alike(ABC):
    """What files must share to be read as one. Each has it as its `alike`; formats subclass it."""

    likeness: object  # the schema as it is stored, and the writer or its list of encodings
    schema: pa.Schema
    read_tail: ClassVar[TailReader]

    @classmethod
    @abstractmethod
    def opened(cls, tails: Tails) -> Sequence[InputFile | None]:
        """It may raise `Unlike`, or what a damaged file does."""

    @abstractmethod
    def whole_surveys(
        self, files: Sequence[InputFile], schema: pa.Schema
    ) -> Sequence[Survey | None]:
        """For all rows of files that have some, from what was learnt in opening them."""

    @abstractmethod
    def pruned(
        self, tails: Tails, schema: pa.Schema, conditions: Sequence[Program]
    ) -> tuple[Ints, Ints]:
        """How many rows of each file are left; and where none is, how many bytes that saves."""

    @abstractmethod
    def load(
        self, device: Device, schema: pa.Schema, files: OpenFiles, ranges: Sequence[range]
    ) -> Table:
        """The ranges count the rows of all the files. Nothing falls back to the CPU."""


class OpenFiles(NamedTuple):
    """What a worker gives `Alike.load`, which checks that the files still have their `rows`."""

    source: JoinedSource
    tails: Sequence[bytes]
    sizes: Ints
    rows: Ints


def open_alike(kind: type[Alike], locations: Sequence[Location]) -> Iterator[InputFile | None]:
    """A file for each location, or None for one that must be opened alone."""
    for start in range(0, len(locations), MOST_FILES):
        found = _read_tails(kind.read_tail, locations[start : start + MOST_FILES])
        usual = [tail for tail in found if tail]
        files = _opened(kind, usual)
        yield from (tail and next(files) for tail in found)


def survey_alike(
    alike: Alike, files: Sequence[InputFile], schema: pa.Schema, conditions: Sequence[Program]
) -> Sequence[Survey | None]:
    """For files with rows. It is None for one that must be surveyed alone."""
    places, when = [file.location for file in files], here_and_now()
    versions = in_parallel(_version_now, places)
    if versions != [place.version for place in places]:
        return [None] * len(files)
    pinned = [file.pinned_on(when) for file in files]
    surveys = list(alike.whole_surveys(pinned, schema))
    if not conditions:
        return surveys
    found = [tail for tail in _read_tails(type(alike).read_tail, places) if tail]
    if [place for place, _ in found] != places:
        return [None] * len(files)
    try:
        with storage_errors(JOINED_NAME), naming(JOINED_NAME):
            left, saved = alike.pruned(
                Tails(places, [data for _, data in found]), schema, conditions
            )
    except FileError:
        return [None] * len(files)
    for k, file in enumerate(pinned):
        if left[k] < file.num_rows:
            surveys[k] = None if left[k] else Survey.of_nothing(file, int(saved[k]))
    return surveys


def _opened(
    kind: type[Alike], tails: Sequence[tuple[Location, bytes]]
) -> Iterator[InputFile | None]:
    if len(tails) < FEWEST_FILES // 2:
        yield from [None] * len(tails)
        return
    starts: Sequence[int] = [len(tails) // 2]  # if a file is unusual, one half is free of it
    try:
        with storage_errors(JOINED_NAME), naming(JOINED_NAME):
            try:
                yield from kind.opened(Tails(*zip(*tails, strict=True)))
                return
            except Unlike as unlike:
                starts = unlike.starts
    except FileError:
        pass
    for start, stop in zip([0, *starts], [*starts, len(tails)], strict=True):
        yield from _opened(kind, tails[start:stop])


def _read_tails(
    read_tail: TailReader, locations: Sequence[Location]
) -> list[tuple[Location, bytes] | None]:
    when = here_and_now()

    def read(location: Location) -> tuple[Location, bytes] | None:
        try:
            descriptor = os.open(location.path, OPENING_FLAGS)
            try:
                status = os.fstat(descriptor)
                is_small = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_BYTES
                data = read_tail(descriptor, status.st_size) if is_small else None
            finally:
                os.close(descriptor)
        except (OSError, Refused):
            return None
        pinned = Location(location.path, location.storage_options, Version.of(status), when)
        return (pinned, data) if data else None

    return in_parallel(read, locations)


def _version_now(location: Location) -> Version | None:
    try:
        return Version.of(os.stat(location.path))
    except OSError:
        return None

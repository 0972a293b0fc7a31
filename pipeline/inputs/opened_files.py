"""A job's files, once they are open."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.kernels.storage.location import Location, Version
from tailrace.kernels.storage.many_files import VERSION
from tailrace.pipeline.inputs.alike import FACTS, ROWS, Alike, AlikeFiles, Batch
from tailrace.pipeline.inputs.file import InputFile

UNLIKE = -1  # the kind of a file that can be read as one with no other


class OpenedFiles(Sequence[InputFile]):
    """A job's `InputFile`s. A partition's `number` is a place in this sequence.

    A file that was opened in a batch gets its `InputFile` only when someone asks for it.
    """

    def __init__(
        self,
        paths: Sequence[str],
        alone: Mapping[int, InputFile],
        batches: Sequence[Batch],
        pin: Location,
    ) -> None:
        """`alone` and `batches` number files by their places in `paths`, not all of which opened.

        `pin` has the batches' storage options, and a time before they were opened.
        """
        places = np.sort(np.concatenate([np.array([*alone], int), *(b.numbers for b in batches)]))
        self.paths = [paths[place] for place in places.tolist()]
        numbers = places.searchsorted([*alone]).tolist()
        self.alone: dict[int, InputFile] = dict(zip(numbers, alone.values(), strict=True))
        self.batches = [b._replace(numbers=places.searchsorted(b.numbers)) for b in batches]
        self.facts = np.zeros((len(places), FACTS), np.int64)
        self.facts[numbers, ROWS] = [file.num_rows for file in alone.values()]
        # Files of one kind can be read as one. It is the number of a batch that has their `Alike`.
        self.kinds, self._homes = np.full((2, len(places)), UNLIKE)
        kind = UNLIKE
        for home, (own, facts, files) in enumerate(self.batches):
            if files.rows.any() and (kind == UNLIKE or files.alike != self.alike(kind)):
                kind = home
            self.facts[own], self._homes[own] = facts, home
            self.kinds[own[files.rows > 0]] = kind
        self._pin, self._made = pin, dict[int, InputFile]()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: Any) -> Any:
        number = range(len(self))[number]
        if number in self.alone:
            return self.alone[number]
        if number not in self._made:
            (files, index), pin = self.in_batch(number), self._pin
            version = Version(*self.facts[number, VERSION].tolist())
            location = Location(self.paths[number], pin.storage_options, version, pin.pinned_on)
            self._made[number] = files.file(index, location)
        return self._made[number]

    def in_batch(self, number: int) -> tuple[AlikeFiles, int]:
        """Returns the batch that a file was opened with, and the file's place in it."""
        numbers, _, files = self.batches[self._homes[number]]
        return files, int(numbers.searchsorted(number))

    def alike(self, kind: int) -> Alike[Any]:
        return self.batches[kind].files.alike

    def varied(self) -> dict[int, InputFile]:
        """Returns the files whose schemas may differ, skipping those batched with the previous."""
        homes = self._homes
        is_first = (homes == UNLIKE) | (np.diff(homes, prepend=UNLIKE) != 0)
        return {number: self[number] for number in np.flatnonzero(is_first).tolist()}

    def with_alone(self, alone: dict[int, InputFile]) -> OpenedFiles:
        """Returns a copy with other readers for the files that were opened alone."""
        other = copy.copy(self)
        other.alone = alone
        return other

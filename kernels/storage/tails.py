"""The metadata at the ends of many local files, read but not yet parsed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.many_files import CLOSE, HEAD, OPEN, SIZE, STATUS, ManyFiles
from tailrace.kernels.storage.source import Bytes

_ENDING_BYTES = 8
_LEAST_GUESS, _LONGEST_TAIL = 1 << 10, 256 << 10


class FileTails(NamedTuple):
    """The last `lengths` bytes of some files. Each file's lie in `data`, just before its `ends`."""

    data: Bytes
    ends: Ints
    lengths: Ints
    sizes: Ints  # the sizes of the whole files

    @property
    def endings(self) -> Ints:
        """The last eight bytes of each file, as one number."""
        places = self.ends[:, None] + np.arange(-_ENDING_BYTES, 0)
        return np.frombuffer(self.data[places], np.int64)

    def only(self, files: Ints) -> FileTails:
        return FileTails(self.data, self.ends[files], self.lengths[files], self.sizes[files])

    def pieces(self, without: int = 0) -> list[memoryview]:
        """Each file's tail, less the last `without` bytes."""
        data, starts, stops = self.data.data, self.ends - self.lengths, self.ends - without
        return [data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]


class TailRule(NamedTuple):
    """How to recognise the ordinary files of a format, and to find their metadata."""

    magic: bytes  # the bytes that such a file starts with
    # From the files' last bytes, this gives the length of each one's metadata, or 0 for an unusual
    # file.
    measure: Callable[[FileTails], Ints]


def read_tails(paths: Sequence[str], rule: TailRule) -> tuple[FileTails, Ints]:
    """Reads the files' tails, and their identities from just before the read.

    An unusual file gets a tail of length 0.
    """
    first = _read(paths[:1], rule, np.array([_LEAST_GUESS]))[0].lengths[0]
    # Neighbours mostly have about as much metadata as the first file, so one read of each is
    # enough.
    guesses = np.full(len(paths), max(first + first // 16, _LEAST_GUESS))
    tails, identities = _read(paths, rule, guesses)
    if (tails.lengths > guesses).any():
        guesses = np.maximum(tails.lengths, _LEAST_GUESS)
        tails, identities = _read(paths, rule, guesses)
    return tails._replace(lengths=tails.lengths * (tails.lengths <= guesses)), identities


def _read(paths: Sequence[str], rule: TailRule, guesses: Ints) -> tuple[FileTails, Ints]:
    """Reads `guesses` bytes of each file. The lengths that it reports may be more than that."""
    files = ManyFiles(paths)
    data, ends = files.read_ends(OPEN | STATUS | HEAD | CLOSE, guesses)
    identities = files.identities()
    tails = FileTails(data, ends, guesses, identities[:, SIZE].copy())
    lengths = rule.measure(tails)
    is_usual = (lengths > 0) & (lengths <= np.minimum(tails.sizes, _LONGEST_TAIL))
    is_usual &= files.start_with(rule.magic)
    return tails._replace(lengths=lengths * is_usual), identities

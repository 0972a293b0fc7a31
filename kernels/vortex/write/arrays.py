"""The host's side of `arrays.cuh`: many arrays on the device, described by one table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailrace.kernels.runtime.device import Ints

Flags: TypeAlias = NDArray[np.bool_]


# These are plain integers, because NumPy is slow to compare an array with an enum's member.
class Holds:
    """The kinds of values that an array can hold.

    A MASK's values say whether its rows are valid.
    """

    BOOL, MASK, UNSIGNED, SIGNED, DECIMAL, FLOAT, TEXT = range(7)


class Operation:
    """What a job does with its array. The kernel that it is given to says what each means."""

    PLAIN, PACK, ALP, ALP_RD = range(4)
    RUN_ENDS, UNLIKE, TOO_WIDE = range(4, 7)
    DAYS, SECONDS, TICKS, DIFFERENCE, POSITION = range(7, 12)


class Scheme:
    """A bit for each encoding that is tried only if an array's `schemes` has it."""

    TRY_PACKING, TRY_RUNS, TRY_DICTIONARY, TRY_ALP = 1, 2, 4, 8
    OF_COLUMNS = TRY_PACKING | TRY_RUNS | TRY_DICTIONARY | TRY_ALP
    OF_OFFSETS = OF_CODES = TRY_PACKING | TRY_RUNS
    OF_VALUES = TRY_PACKING | TRY_ALP  # for the values that runs or codes select from


class Word:
    """One member of the structs in a `Structs`. They are declared in the struct's order."""

    def __set_name__(self, owner: type[Structs], name: str) -> None:
        self._index = len(owner.members)
        owner.members = {**owner.members, name: self._index}

    def __get__(self, structs: Structs, owner: object) -> Ints:
        words: Ints = structs.words[self._index]
        return words


class Structs:
    """Structs of 64-bit words, with a row of `words` for each member."""

    members: dict[str, int] = {}  # noqa: RUF012  (each subclass gets its own)

    def __init__(self, words: Ints) -> None:
        self.words = words

    def __len__(self) -> int:
        return int(self.words.shape[1])


class Arrays(Structs):
    """Views of flat values on the device. `arrays.cuh` explains the members."""

    data, data_end, offsets, validity, width = Word(), Word(), Word(), Word(), Word()
    first, count, rows, listed, is_derived = Word(), Word(), Word(), Word(), Word()
    holds, nullable, fill, bias, stored = Word(), Word(), Word(), Word(), Word()
    schemes, ticks = Word(), Word()
    operation, a, b, c = Word(), Word(), Word(), Word()
    out, patch_out, found, first_tile = Word(), Word(), Word(), Word()

    @classmethod
    def of(cls, count: ArrayLike, **members: ArrayLike) -> Arrays:
        """An array for each entry of `count`. Members that are not given are 0."""
        blank = cls(np.zeros((len(cls.members), np.size(count)), np.int64))
        return blank._set(count=count, **members)

    @classmethod
    def joined(cls, parts: Sequence[Arrays]) -> Arrays:
        return cls(np.concatenate([part.words for part in parts], axis=1))

    def __getitem__(self, chosen: Any) -> Arrays:
        """Selects some of the arrays: by their places, by a flag for each, or by a slice."""
        return Arrays(self.words[:, chosen])

    def but(self, **members: ArrayLike) -> Arrays:
        """A copy with some members changed."""
        return Arrays(self.words.copy())._set(**members)

    def over(self, values: Ints, width: Ints | int, **members: ArrayLike) -> Arrays:
        """The same rows and nulls, with values that a kernel has derived from these."""
        has_rows = self.rows != 0
        data = np.where(has_rows, values, values - self.first * width)
        derived = self.but(data=data, width=width, stored=width, is_derived=has_rows)
        return derived._set(offsets=0, bias=0, ticks=0, fill=0)._set(**members)

    def at(self, rows: Ints, count: Ints, **members: ArrayLike) -> Arrays:
        """A view of the rows listed at the address `rows`.

        The arrays must not be such views already.
        """
        return self.but(rows=rows, listed=count, count=count, ticks=0)._set(**members)

    def _set(self, **members: ArrayLike) -> Arrays:
        for name, value in members.items():
            self.words[self.members[name]] = value
        return self


def numbers(data: Ints, count: ArrayLike, width: ArrayLike, **members: ArrayLike) -> Arrays:
    """Unsigned integers without nulls that a kernel has written, unless `members` say otherwise."""
    defaults = {"data": data, "width": width, "stored": width, "holds": Holds.UNSIGNED}
    return Arrays.of(count, **(defaults | members))


def bit_lengths(numbers: Ints) -> Ints:
    """The number of bits in each number, which must be below 2⁵³."""
    return np.frexp(numbers)[1].astype(np.int64)

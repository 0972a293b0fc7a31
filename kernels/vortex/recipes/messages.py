"""The same protobuf message of many chunks, read through a tape."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.recipes.instructions import FIELD, FIELD_SIZE, ITEM, WORD
from tailrace.kernels.vortex.recipes.tape import Inputs, Tape


class Messages:
    """One message for each chunk. Its accessors give a `Traced`, unless they say otherwise."""

    def __init__(self, tape: Tape, place: Ints, size: Ints) -> None:
        self.place, self._size, self._tape = place, size, tape
        self._operands = tape.register_of(place), tape.register_of(size)

    @classmethod
    def of(cls, data: Bytes, places: Ints) -> Messages:
        """Messages on a tape of their own.

        `places` has a row of starts in `data`, and one of sizes.
        """
        tape = Tape(Inputs(data), np.arange(places.shape[1]))
        return cls(tape, *map(tape.given, places))

    def has(self, *tags: int) -> NDArray[Any]:
        """For each chunk, whether its message has at least one of those fields."""
        found: Ints = functools.reduce(operator.or_, map(self._stated_size, tags)) != 0
        return found

    def any_has(self, tag: int) -> bool:
        return not self._stated_size(tag) == 0  # noqa: SIM201 - `!=` would ask about all chunks

    def value(self, tag: int) -> Ints:
        """A number's 64 bits, or the place of a string of bytes; 0 if it is absent."""
        return self._tape.record(FIELD, *self._operands, tag)

    def size(self, tag: int) -> Ints:
        stated = self._stated_size(tag)
        size: Ints = stated * (stated >= 0)
        return size

    def count(self, tag: int, most: int = MAX_CHUNK_VALUES) -> Ints:
        value, tape = self.value(tag), self._tape
        problem = f"a count or width in a chunk's metadata is above its limit of {most:,}"
        tape.require(tape.register_of((value >= 0) & (value <= most)), problem)
        return value

    def message(self, tag: int) -> Messages:
        return Messages(self._tape, self.value(tag), self._stated_size(tag))

    def item(self, tag: int, index: int) -> Ints:
        """One number of a packed repeated field, or -1 if the field has too few."""
        return self._tape.record(ITEM, *self.message(tag)._operands, index)

    def word(self, tag: int, index: int) -> Ints:
        """One word, lowest first, of a field whose bytes are a signed little-endian number."""
        return self._tape.record(WORD, *self.message(tag)._operands, index)

    def as_bytes(self) -> list[bytes]:
        """The messages themselves. The tape then serves no other chunks."""
        places = np.array([np.asarray(self.place), np.asarray(self._size)])
        data, fetched = self._tape.machine.inputs.data, self._tape.machine.fetched
        if len(fetched) and (places[0] >= len(data)).any():
            data, places[0] = fetched, places[0] - len(data)
        return [data[at : at + max(size, 0)].tobytes() for at, size in places.T.tolist()]

    def _stated_size(self, tag: int) -> Ints:
        return self._tape.record(FIELD_SIZE, *self._operands, tag)

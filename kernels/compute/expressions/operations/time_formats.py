"""The formats of strftime and strptime, as lists of steps that travel to a kernel as data."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

MAX_FORMAT_BYTES = 1000
_LAYOUT = struct.Struct("<4H")


class Step(NamedTuple):
    """A field, by its specifier's letter; or, if `letter` is empty, the byte `width` itself."""

    letter: str
    # A number is padded to this many digits, and read from at most as many. A name is cut to it.
    width: int = 0
    # The bounds of a number that is read. If `high` is 0, the width alone limits it.
    low: int = 0
    high: int = 0


class FormatError(ValueError):
    """What is wrong with a format, as the end of a sentence."""


_FIELDS = {
    step.letter: step
    for step in (
        *(Step("Y", 4), Step("G", 4), Step("y", 2), Step("m", 2, 1, 12), Step("d", 2, 1, 31)),
        *(Step("j", 3, 1, 366), Step("U", 2, 0, 53), Step("W", 2, 0, 53), Step("V", 2, 1, 53)),
        *(Step("w", 1, 0, 6), Step("u", 1, 1, 7), Step("H", 2, 0, 23), Step("I", 2, 1, 12)),
        *(Step("M", 2, 0, 59), Step("S", 2, 0, 59), Step("A", 9), Step("B", 9)),
        *(Step("p"), Step("z"), Step("Z")),
    )
}
_FIELDS |= {"a": Step("A", 3), "b": Step("B", 3), "h": Step("B", 3)}
_FIELDS |= {"g": Step("f", 3), "f": Step("f", 6), "n": Step("f", 9)}
_MAY_BE_UNPADDED = "dmyHIMSj"
_SHORTHANDS = {"c": b"%Y-%m-%d %H:%M:%S", "x": b"%Y-%m-%d", "X": b"%H:%M:%S", "T": b"%H:%M:%S"}
_PIECE = re.compile(rb"%(-?)(.?)|.", re.DOTALL)


def _plain(text: bytes) -> list[Step]:
    return [Step("", byte) for byte in text]


def _steps(text: bytes, pads_all: bool = False) -> list[Step]:
    steps = []
    for piece in _PIECE.finditer(text):
        is_unpadded, letter = piece[1], (piece[2] or b"").decode(errors="replace")
        if not piece[0].startswith(b"%") or piece[0] == b"%%":
            steps += _plain(piece[0][:1])
        elif letter in _SHORTHANDS and not is_unpadded:
            steps += _steps(_SHORTHANDS[letter])
        elif letter in _FIELDS and (not is_unpadded or letter in _MAY_BE_UNPADDED):
            field = _FIELDS[letter]
            steps.append(field._replace(width=1) if is_unpadded and not pads_all else field)
        else:
            raise FormatError(f"{piece[0].decode(errors='replace')} is no specifier of a format")
    return steps


def _checked(text: bytes) -> bytes:
    if not 0 < len(text) <= MAX_FORMAT_BYTES:
        raise FormatError(f"a format must have from 1 to {MAX_FORMAT_BYTES:,} bytes")
    return text


def for_writing(text: bytes, zone: bytes) -> list[Step]:
    """Parses a format for strftime. `zone` is what %Z writes."""
    fixed = {"z": _plain(b"+00"), "Z": _plain(zone)}
    return [found for step in _steps(_checked(text)) for found in fixed.get(step.letter, [step])]


def for_reading(text: bytes) -> list[Step]:
    """Parses a format for strptime. A run of spaces is one step, which matches any run."""
    steps = _steps(re.sub(rb"\s+", b" ", _checked(text)), pads_all=True)
    letters = [step.letter for step in steps if step.letter]
    # Each of these finds the day in its own way.
    for own, others in (("GV", "YymBdjUWw"), ("jUW", "mBd"), ("j", "UW"), ("U", "W")):
        found = [[letter for letter in letters if letter in group] for group in (own, others)]
        if all(found):
            raise FormatError(f"a format cannot have both %{found[0][0]} and %{found[1][0]}")
    for letter in "GVujUW":
        if letters.count(letter) > 1:
            raise FormatError(f"a format cannot have %{letter} twice")
    if "V" in letters and "G" not in letters:
        raise FormatError("a format with %V needs %G")
    if "z" in letters and "Z" in letters:
        raise FormatError("a format cannot have both %z and %Z")
    return steps


# Casts write three fields that no specifier names. E is the year within its era, e is " (BC)" or
# nothing, and F is a fraction of a second with its point and without zeros at its end.
DATE = [Step("E", 4), *_steps(b"-%m-%d"), Step("e")]
TIME = [*_steps(b"%X"), Step("F")]
TIMESTAMP = [*DATE, *_plain(b" "), *TIME]
TIMESTAMPTZ = [*TIMESTAMP, *_plain(b"+00")]


def packed(steps: Iterable[Step]) -> bytes:
    return b"".join(_LAYOUT.pack(ord(letter or "\0"), *rest) for letter, *rest in steps)


def unpacked(data: bytes) -> list[Step]:
    return [Step(chr(code) if code else "", *rest) for code, *rest in _LAYOUT.iter_unpack(data)]

"""Values of a CSV file that would lose digits or text, in the type that was inferred for them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_NUMBERS = (pa.int64(), pa.float64())


class Loss(NamedTuple):
    """One way in which parsing changes a value, such as by dropping a leading zero."""

    pattern: str  # it matches such a value; {0} stands for the decimal point
    types: tuple[pa.DataType, ...]  # the types in which the loss happens
    outcome: str


def _hexadecimal(digits: int, *types: pa.DataType) -> Loss:
    """PyArrow reads hexadecimal digits as bits, so the highest becomes the sign."""
    pattern = "0[xX][89a-fA-F]" + "[0-9a-fA-F]" * (digits - 1)
    return Loss(pattern, types, "becomes a negative number")


# These count even in a column whose type was given.
_WRAPPING = (
    _hexadecimal(16, *_NUMBERS),
    _hexadecimal(8, pa.int32()),
    _hexadecimal(4, pa.int16()),
    _hexadecimal(2, pa.int8()),
)
_DOUBLE, _ROUNDED = (pa.float64(),), "is rounded to a double"
# This matches exponents from 309 up, and from -325 down.
_VAST_EXPONENT = (
    r"\+?0*(309|3[1-9][0-9])|-0*(32[5-9]|3[3-9][0-9])|[-+]?0*([4-9]|[1-9][0-9]+)[0-9]{{2}}"
)
# The gravest come first, because a column gets only one warning.
_OF_NUMBERS = (
    *_WRAPPING,
    Loss(f"[-+]?[0-9{{0}}]+[eE]({_VAST_EXPONENT})", _DOUBLE, "is beyond the range of a double"),
    Loss("[-+]?0*(9[0-9]{{15}}|[1-9][0-9]{{16,}})({0}[0-9]*)?", _DOUBLE, _ROUNDED),
    Loss("[-+]?[0{0}]*[1-9][0-9{0}]{{17,}}[1-9]0*", _DOUBLE, _ROUNDED),
    Loss("[-+]?0[0-9]+({0}[0-9]*)?", _NUMBERS, "loses its leading zero"),
    Loss(r"\+[0-9]{{8,}}", _NUMBERS, "loses its plus sign"),  # as long as a telephone number
)
_OF_NULLS = Loss("", (pa.null(),), "is taken for null, as all its values are")
LOSSES = (*_OF_NUMBERS, _OF_NULLS)


class LossFinder:
    """Keeps an example of each possible loss in each column of a file.

    Which of them happen depends on the column's final type, and so on the other files too.
    """

    def __init__(
        self, delimiter: str, decimal_point: str, given: Mapping[str, pa.DataType]
    ) -> None:
        self.examples: dict[str, dict[Loss, str]] = {}
        self._given = given
        point, edge = re.escape(decimal_point), rf"[\n\r{re.escape(delimiter)}]"
        self._patterns = {loss: rf"\s*({loss.pattern.format(point)})\s*" for loss in _OF_NUMBERS}
        self._any = f'(^|{edge})"?({"|".join(self._patterns.values())})"?({edge}|$)'

    def search(
        self, table: pa.Table, text: bytes, as_text: Callable[[list[str]], pa.Table]
    ) -> None:
        """Searches one block.

        `table` was parsed from `text`, and `as_text` parses columns again.
        """
        risks = {field.name: losses for field in table.schema if (losses := self._risks(field))}
        nulls = [field.name for field in table.schema if field.type == pa.null()]
        # One pass over the bytes spares most files a second parse.
        if (
            risks
            and pc.match_substring_regex(pa.scalar(text, pa.large_binary()), self._any).as_py()
        ):
            for name, values in _columns(as_text(list(risks))):
                for loss in risks[name]:
                    is_lost = pc.match_substring_regex(values, f"^{self._patterns[loss]}$")
                    self._note(name, loss, values.filter(is_lost))
        if nulls and len(table):
            for name, values in _columns(as_text(nulls)):
                self._note(name, _OF_NULLS, values.drop_null())

    def worst(self, name: str, kind: pa.DataType) -> tuple[str, str] | None:
        """Returns a value that the column would spoil in that type, and what happens to it."""
        found = self.examples.get(name, {})
        losses = (loss for loss in LOSSES if loss in found and kind in loss.types)
        return next(((found[loss], loss.outcome) for loss in losses), None)

    def _risks(self, field: pa.Field) -> list[Loss]:
        """Returns the losses still to look for. Later rows may yet turn integers into doubles."""
        if field.name in self._given:
            losses = [loss for loss in _WRAPPING if field.type in loss.types]
        else:
            losses = [
                loss
                for loss in _OF_NUMBERS
                if field.type in _NUMBERS and pa.float64() in loss.types
            ]
        return [loss for loss in losses if loss not in self.examples.get(field.name, ())]

    def _note(self, name: str, loss: Loss, values: pa.ChunkedArray) -> None:
        if len(values):
            self.examples.setdefault(name, {}).setdefault(loss, values[0].as_py()[:60])


def _columns(table: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
    return zip(table.column_names, table.columns, strict=True)

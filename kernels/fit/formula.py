"""What a user asks to have fitted, checked against the columns that there are."""

from __future__ import annotations

import re
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.categorical import Marks
from tailrace.kernels.columns.names import Names
from tailrace.kernels.errors import UsageError
from tailrace.kernels.fit.limits import DEFAULT_KNOTS, MAX_KNOTS, Kind

COEFFICIENTS = pa.schema(
    pa.field(name, pa.string() if name in ("block", "term") else pa.float64(), nullable=False)
    for name in ("block", "term", "estimate", "std_error")
)
_CALL = re.compile(r"(s|c|offset)\((.+)\)", re.DOTALL)
_WITH_KNOTS = re.compile(r"(.+), ?knots ?= ?(\d{1,9})", re.DOTALL)
_WITH_REFERENCE = re.compile(r"(.+), ?reference ?= ?(.*)", re.DOTALL)
_CALLS = {"s": Kind.SMOOTH, "c": Kind.CATEGORY, "offset": Kind.OFFSET}


class Source(NamedTuple):
    """A column, read as numbers or as the codes of its levels."""

    name: str
    is_category: bool = False


class Covariate(NamedTuple):
    """One term of a block as the user wrote it, such as `s(age, knots=5)`, once it is parsed."""

    kind: Kind
    name: str  # the name of its column
    knots: int = 0
    reference: str | None = None  # a category's reference level, as text

    @property
    def source(self) -> Source:
        return Source(self.name, self.kind is Kind.CATEGORY)


class Formula(NamedTuple):
    """The arguments of `tailrace.fit`. `marginal` and `slope` are terms, such as "s(age)"."""

    outcome: str
    score: str
    weights: str | None
    marginal: tuple[str, ...]
    slope: tuple[str, ...]
    score_warp: int
    link_deviation: int
    is_empirical: bool
    marks: Marks  # the columns that are categories even without c()

    def covariates(self, schema: pa.Schema) -> tuple[list[Covariate], list[Covariate]]:
        """Returns the covariates of the marginal block, and those of the slope block."""
        names, roles = Names(schema.names), self._roles()
        marginal, slope = (
            [_covariate(text, schema, names, self.marks) for text in block]
            for block in (self.marginal, self.slope)
        )
        for covariate in (*marginal, *slope):
            for role in ("outcome", "score"):
                if covariate.name == roles[role]:
                    raise UsageError(f"the {role} {covariate.name!r} cannot also be a covariate")
        return marginal, slope

    def sources(self, schema: pa.Schema) -> list[Source | None]:
        """Returns the columns to read in the order of `Place`, with None where there is none."""
        names = Names(schema.names)
        for role, name in self._roles().items():
            if name is not None:
                kind = schema.types[names.index(name, "the data")]
                if role == "outcome" and is_text(kind):
                    raise UsageError(f"the outcome {name!r} must be 0 or 1, or boolean; it is text")
                if role != "outcome" or not pa.types.is_boolean(kind):
                    require_numbers(kind, f"the {role} {name!r}")
        if self.outcome == self.score:
            raise UsageError(f"{self.score!r} cannot be both the outcome and the score")
        marginal, slope = self.covariates(schema)
        own = dict.fromkeys(covariate.source for covariate in (*marginal, *slope))
        weights = None if self.weights is None else Source(self.weights)
        return [Source(self.score), Source(self.outcome), weights, None, *own]

    def columns(self, schema: pa.Schema) -> list[str]:
        return list(dict.fromkeys(source.name for source in self.sources(schema) if source))

    def _roles(self) -> dict[str, str | None]:
        return {"outcome": self.outcome, "score": self.score, "weights": self.weights}


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def require_numbers(kind: pa.DataType, what: str) -> None:
    allowed = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null
    if not any(is_allowed(kind) for is_allowed in allowed):
        raise UsageError(f"{what} must hold numbers, not {kind}")


def require_readable(source: Source, kind: pa.DataType) -> None:
    if not source.is_category:
        require_numbers(kind, f"column {source.name!r}")
    elif not (is_text(kind) or pa.types.is_boolean(kind)):
        require_numbers(kind, f"the category {source.name!r}, if it is not text or boolean,")


def _covariate(text: str, schema: pa.Schema, names: Names, marks: Marks) -> Covariate:
    """Parses a term. A column's own name wins over a call, so one called "s(x)" can be used."""
    call = None if text in names.places else _CALL.fullmatch(text)
    if not call and text not in names.places and text.count("(") > text.count(")"):
        raise UsageError(f"the term {text!r} is not closed; in YAML, quote a term that has a comma")
    kind, name, knots = (_CALLS[call[1]], call[2], 0) if call else (Kind.LINEAR, text, 0)
    if kind is Kind.SMOOTH:
        given = None if name in names.places else _WITH_KNOTS.fullmatch(name)
        name, knots = (given[1], int(given[2])) if given else (name, DEFAULT_KNOTS)
        if not 1 <= knots <= MAX_KNOTS:
            raise UsageError(f"{text!r} must have from 1 to {MAX_KNOTS} knots")
    reference = None
    if (
        kind is Kind.CATEGORY
        and name not in names.places
        and (given := _WITH_REFERENCE.fullmatch(name))
    ):
        name, reference = given.groups()
    column_type = schema.types[names.index(name, "the data")]
    if not call and (name in marks or is_text(column_type) or pa.types.is_boolean(column_type)):
        kind = Kind.CATEGORY
    covariate = Covariate(kind, name, knots, reference)
    require_readable(covariate.source, column_type)
    return covariate

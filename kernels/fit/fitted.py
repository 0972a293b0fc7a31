"""A fitted model as plain data, which is also what its file holds."""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.fit.columns import Level
from tailrace.kernels.fit.formula import Source
from tailrace.kernels.fit.limits import GRID_NODES, MAX_COLUMNS, MAX_KNOTS, MAX_LEVELS, MIN_KNOTS
from tailrace.kernels.storage.durable import atomically, writing
from tailrace.kernels.storage.urls import is_url

FORMAT = "tailrace model"
FORMAT_VERSION = 1
_MAX_FILE_BYTES = 16 << 20
_ROUNDING = 1e-6

Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]


class _Data(pydantic.BaseModel):
    """Unknown keys are ignored, so that later releases can add some."""

    model_config = pydantic.ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="after")
    def _has_every_key(self, info: pydantic.ValidationInfo) -> Self:
        """A file has them all, so a default would only hide damage."""
        if info.mode == "json" and (lost := type(self).model_fields.keys() - self.model_fields_set):
            raise ValueError(f"it lacks the key {min(lost)!r}")
        return self


class Term(_Data):
    """A term of a block. A number x enters it as (x - centre) / scale."""

    kind: Literal["intercept", "linear", "category", "smooth", "offset"]
    column: str = ""
    centre: float = 0.0
    scale: Positive = 1.0
    levels: Annotated[list[Level], Field(max_length=MAX_LEVELS)] = []  # the reference comes first
    # For a smooth term, these are its B-splines' means over the rows. Its own mean is held to 0.
    means: Annotated[list[float], Field(max_length=MAX_KNOTS + 4)] = []

    @property
    def source(self) -> Source:
        return Source(self.column, self.kind == "category")

    @property
    def width(self) -> int:
        """The number of columns that the term has in the design matrix."""
        widths = {"category": len(self.levels) - 1, "smooth": len(self.means), "offset": 0}
        return widths.get(self.kind, 1)

    @property
    def name(self) -> str:
        calls = {"intercept": "(intercept)", "smooth": "s({})", "offset": "offset({})"}
        return calls.get(self.kind, "{}").format(self.column)

    @pydantic.model_validator(mode="after")
    def _whole(self) -> Self:
        if self.width < {"category": 1, "smooth": 5}.get(self.kind, 0):
            raise ValueError("it lacks its levels or its means")
        if self.kind not in ("linear", "smooth") and (self.centre, self.scale) != (0, 1):
            raise ValueError("only a linear or a smooth term has a centre and a scale")
        if len(set(self.levels)) < len(self.levels):
            raise ValueError("it has a level twice")
        if self.kind == "smooth" and not _are_shares(self.means):
            raise ValueError("its means are not shares that add up to 1")
        return self


class Curve(_Data):
    """The score warp or the link deviation, with knots spread evenly around its centre."""

    knots: Annotated[int, Field(ge=MIN_KNOTS, le=MAX_KNOTS)]  # the number of interior knots
    centre: float = 0.0
    scale: Annotated[float, Field(le=1e30)] = 1.0

    @pydantic.model_validator(mode="after")
    def _spread(self) -> Self:
        if not self.scale > 1e-12 * (1 + abs(self.centre)):
            raise ValueError("its knots cannot be told apart")
        return self


class Structure(_Data):
    """A model without its coefficients."""

    score: str
    marginal: Annotated[list[Term], Field(min_length=1, max_length=MAX_COLUMNS)]
    slope: Annotated[list[Term], Field(min_length=1, max_length=MAX_COLUMNS)]
    score_warp: Curve | None = None
    link_deviation: Curve | None = None
    score_centre: float = 0.0
    score_scale: Positive = 1.0
    # These are standardised scores and their probabilities. Normal scores have none.
    grid: Annotated[list[tuple[float, Positive]], Field(max_length=GRID_NODES)] = []

    @property
    def terms(self) -> list[Term]:
        return [*self.marginal, *self.slope]

    @property
    def curves(self) -> dict[str, Curve]:
        both = {"score_warp": self.score_warp, "link_deviation": self.link_deviation}
        return {name: curve for name, curve in both.items() if curve}

    @property
    def sources(self) -> list[Source]:
        """The covariates, in the order of their `Place`."""
        return list(dict.fromkeys(term.source for term in self.terms if term.kind != "intercept"))

    @property
    def levels(self) -> dict[str, list[Level]]:
        return {term.column: term.levels for term in self.terms if term.kind == "category"}

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(max(term.width, 1) for term in self.terms) > MAX_COLUMNS:
            raise ValueError(f"its design has more than {MAX_COLUMNS} columns")
        if self.marginal[0].kind != "intercept" or self.slope[0].kind != "intercept":
            raise ValueError("each block must start with its intercept")
        levels = self.levels
        if any(t.kind == "category" and t.levels != levels[t.column] for t in self.terms):
            raise ValueError("a category has two lists of levels")
        if self.grid != sorted(self.grid):
            raise ValueError("its grid is out of order")
        if self.grid and not _are_shares([share for _, share in self.grid]):
            raise ValueError("its grid's probabilities do not add up to 1")
        return self


class Smoothing(_Data):
    """How a penalised term came out."""

    block: str
    term: str
    parameter: Positive
    freedom: float  # its effective degrees of freedom
    bounds_reached: Count  # how many of the bounds that keep the risk monotone it has reached


class Fitted(_Data):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    tailrace_version: str
    outcome: str
    weights: str | None
    rows: Annotated[int, Field(gt=0)]
    dropped_rows: Count
    passes: Count
    converged: bool
    log_likelihood: float
    smoothing: list[Smoothing]
    structure: Structure
    # The free parameters, which apply to the terms' centred and scaled numbers.
    parameters: list[float]
    covariance: list[list[float]]

    @pydantic.model_validator(mode="after")
    def _of_its_size(self) -> Self:
        size = sum(term.width - (term.kind == "smooth") for term in self.structure.terms)
        size += sum(curve.knots - 2 for curve in self.structure.curves.values())
        if {len(self.parameters), len(self.covariance), *map(len, self.covariance)} != {size}:
            raise ValueError(f"its terms need {size} parameters, and their covariance")
        if any(row[k] <= 0 for k, row in enumerate(self.covariance)):
            raise ValueError("a parameter's variance is not positive")
        return self

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=1) + "\n"


def local_path(given: str, folder: Path) -> Path:
    if is_url(given):
        raise UsageError("a model's file must be local, not at a URL")
    return folder / Path(given).expanduser()


def require_replaceable(path: Path) -> None:
    """Raises if the path holds anything but an earlier model."""
    with writing(path):
        is_there = path.exists()
    if is_there:
        try:
            _document(path)
        except FileError:
            raise UsageError(f"{path} exists and is no model, so it is not replaced") from None


def save(fitted: Fitted, path: Path) -> None:
    require_replaceable(path)
    with atomically(path) as draft:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(fitted.to_json())


def load(path: Path) -> Fitted:
    text, version = _document(path)
    if version != FORMAT_VERSION:
        raise FileError(
            f"{path} has format_version {version!r:.40}, and this release reads {FORMAT_VERSION}"
        )
    try:
        fitted = Fitted.model_validate_json(text)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the model"
        raise FileError(f"{path} is damaged: {place}: {first['msg']}") from None
    if fault := _scaling_fault(fitted.structure) or _estimates_fault(fitted):
        raise FileError(f"{path} is damaged: {fault}")
    return fitted


def _are_shares(values: list[float]) -> bool:
    is_in_range = all(-_ROUNDING <= value <= 1 + _ROUNDING for value in values)
    return is_in_range and abs(math.fsum(values) - 1) < _ROUNDING


def _scaling_fault(structure: Structure) -> str:
    if min(structure.score_scale, *(term.scale for term in structure.terms)) < sys.float_info.min:
        return "a scale is too small to divide by"
    if not structure.grid and (structure.score_centre, structure.score_scale) != (0, 1):
        return "its score is standardised, but it has no grid"
    if (warp := structure.score_warp) and (warp.centre, warp.scale) != (0, 1):
        return "the score warp has no centre or scale of its own"
    return ""


@np.errstate(all="ignore")  # what overflows fails its comparison
def _estimates_fault(fitted: Fitted) -> str:
    # Workers import this module, and may have no SciPy.
    from tailrace.kernels.fit.bases import LEAST_SLOPE, curve_basis

    sizes = np.sqrt(np.diag(fitted.covariance))
    correlation = np.array(fitted.covariance) / sizes / sizes[:, None]
    is_symmetric = abs(correlation - correlation.T).max() < _ROUNDING
    if not (is_symmetric and np.linalg.eigvalsh(correlation)[0] > -_ROUNDING):
        return "its covariance is not symmetric and positive definite"
    stop = len(fitted.parameters)
    for name, curve in reversed(fitted.structure.curves.items()):
        slopes = curve_basis(curve.knots, curve.centre, curve.scale).slopes
        start = stop - slopes.shape[1]
        if not (slopes @ fitted.parameters[start:stop] > LEAST_SLOPE - _ROUNDING).all():
            return f"its {name} is past the bound that keeps the risk monotone"
        stop = start
    return ""


def _document(path: Path) -> tuple[bytes, object]:
    """Reads a model's file, and returns its text and its format's version."""
    try:
        if path.exists() and not path.is_file():
            raise FileError(f"{path} is not a file")
        with path.open("rb") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise FileError(f"{path} is no model, since it has over {_MAX_FILE_BYTES >> 20} MiB")
        document = json.loads(text)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    except (RecursionError, ValueError) as error:
        raise FileError(f"{path} is no model, since it is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FileError(f"{path} is no model that Tailrace saved")
    return text, document.get("format_version")

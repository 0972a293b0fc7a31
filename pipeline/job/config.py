"""A job's configuration: what it may say."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from tailrace.kernels.errors import UsageError
from tailrace.kernels.fit.limits import DEFAULT_KNOTS, MAX_COLUMNS, MAX_KNOTS, MIN_KNOTS
from tailrace.kernels.formats.choice import problem_with_compression
from tailrace.kernels.moments.model.splines import is_a, spline_parts
from tailrace.kernels.moments.rule import MAX_DEGREE
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.job.config_values import (
    Character,
    Names,
    PathText,
    Real,
    Scalar,
    Sql,
    Whole,
    as_dtype_name,
    as_list,
    as_lists,
    as_number,
    distinct,
    parse_bytes,
)

Size: TypeAlias = int | float | str
# A report has only their keys, since the values may be secrets.
StorageOptions = Annotated[
    dict[str, Any], PlainSerializer(lambda options: dict.fromkeys(options, "***"), when_used="json")
]
DEFAULT_TIMEOUT = 30.0
_FOLDER_KEY = re.compile(r"(?![_.])[^/\\=%:?*\[\]]{1,50}")


def _size(value: Size) -> float:
    return parse_bytes(value) if isinstance(value, str) else value


def function_name(function: object) -> str:
    if isinstance(function, str):
        return function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{getattr(named, '__qualname__', '')}"


class Section(pydantic.BaseModel):
    """A mapping in a job. It refuses unknown keys, and values of another type."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class CsvOptions(Section):
    delimiter: Character | None = None
    decimal_point: Character = "."
    encoding: str = "utf-8"
    skip_rows: Annotated[Whole, Field(ge=0)] = 0
    skip_empty_rows: bool | None = None
    column_names: Names | None = None
    null_values: list[str] | None = None
    types: dict[str, str] = {}
    timestamp_parsers: Annotated[list[str], BeforeValidator(as_list)] | None = None

    @pydantic.field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            " ".encode(encoding)
        except LookupError:
            raise ValueError(f"there is no text encoding {encoding!r}") from None
        return codecs.lookup(encoding).name


class Reading(Section):
    """The keys of `input` that apply to tables in memory too."""

    columns: Names | None = None
    partition_rows: Annotated[Whole, Field(ge=1)] | None = None

    @property
    def prunes(self) -> bool:
        return isinstance(self, Input) and self.prune


class Input(Reading):
    path: Annotated[list[PathText], BeforeValidator(as_list), Field(min_length=1)]
    format: Literal["vortex", "parquet", "arrow", "csv", "jsonl"] | None = None
    prune: bool = True
    hive: bool = True
    hive_types: dict[str, str] = {}
    union_by_name: bool = False
    csv: CsvOptions | None = None
    storage_options: StorageOptions | None = Field(None, repr=False)

    @pydantic.field_serializer("path", when_used="json")
    def _without_secrets(self, paths: list[str]) -> list[str]:
        return [without_secrets(path) for path in paths]


class MomentsOptions(Section):
    max_degree: Whole = Field(9, ge=0, le=MAX_DEGREE)
    value: bool = False


class SplineOptions(Section):
    knots: Annotated[list[Real], BeforeValidator(as_lists)]
    coefficients: Annotated[list[list[Real]], BeforeValidator(as_lists)]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_scipy(cls, value: Any) -> object:
        if not (is_a(value, "BSpline") or (hasattr(value, "x") and hasattr(value, "c"))):
            return value
        try:
            return dict(zip(cls.model_fields, spline_parts(value, "it"), strict=True))
        except UsageError as error:
            raise ValueError(str(error)) from None


class CalibrateOptions(Section):
    q: str = "q"
    b: str = "b"
    score_warp: SplineOptions | None = None
    link_deviation: SplineOptions | None = None


def _knot_count(value: Any) -> object:
    count = as_lists(value)  # which makes NumPy's integers Python's
    if type(count) is not int or not (count == 0 or MIN_KNOTS <= count <= MAX_KNOTS):
        raise ValueError(
            f"it counts interior knots, from {MIN_KNOTS} to {MAX_KNOTS}, or is 0 for no spline; "
            f"got {value!r:.60}"
        )
    return count


_Knots = Annotated[int, BeforeValidator(_knot_count)]
_Terms = Annotated[
    list[str],
    BeforeValidator(lambda value: as_list(as_lists(value))),
    Field(max_length=MAX_COLUMNS),
    AfterValidator(distinct),
]


class FitOptions(Section):
    outcome: str
    score: str
    marginal: _Terms = []
    slope: _Terms = []
    score_warp: _Knots = DEFAULT_KNOTS
    link_deviation: _Knots = DEFAULT_KNOTS
    weights: str | None = None
    score_distribution: Literal["normal", "empirical"] = "normal"
    save: PathText | None = None


class PredictOptions(Section):
    model: Any  # a file's path or, from Python, a model's `Fitted`

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str | os.PathLike) else value

    @pydantic.field_validator("model")
    @classmethod
    def _path_or_given(cls, value: object) -> object:
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if not is_a(value, "Fitted"):
            raise ValueError(f"it must be the path of a saved model; got {value!r:.60}")
        return value

    @pydantic.field_serializer("model", when_used="json")
    def _name(self, model: object) -> str:
        return model if isinstance(model, str) else "a model in memory"


class MapOptions(Section):
    function: Any

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_function(cls, value: object) -> object:
        return {"function": value} if isinstance(value, str) or callable(value) else value

    @pydantic.field_validator("function")
    @classmethod
    def _named_or_given(cls, value: object) -> object:
        if callable(value) or (isinstance(value, str) and re.fullmatch(r".+:[\w.]+", value)):
            return value
        raise ValueError(f"it must be module:function or file.py:function; got {value!r}")

    @pydantic.field_serializer("function", when_used="json")
    def _name(self, function: object) -> str:
        return function_name(function)


class KernelOptions(Section):
    source: PathText
    name: str
    inputs: Annotated[list[str], BeforeValidator(as_list)] = []
    arguments: Annotated[list[Scalar], BeforeValidator(as_list)] = []
    outputs: Annotated[dict[str, str], Field(min_length=1)]
    template: Annotated[
        list[Annotated[bool | int | str, BeforeValidator(as_dtype_name)]], BeforeValidator(as_list)
    ] = []
    constants: dict[str, Scalar] = {}
    block: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    shared: Annotated[Whole, Field(ge=0)] = 0


class AggregateOptions(Section):
    by: Annotated[list[str], BeforeValidator(as_list), AfterValidator(distinct)] = []
    values: dict[str, Sql] = {}

    @pydantic.model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.by or self.values):
            raise ValueError("it needs `by`, `values` or both")
        return self


_Keys = Annotated[Names, BeforeValidator(as_list)]


class LimitOptions(Section):
    count: Annotated[Whole, Field(ge=0, lt=2**62)]
    offset: Annotated[Whole, Field(ge=0, lt=2**62)] = 0

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_count(cls, value: object) -> object:
        return value if isinstance(value, dict | cls) else {"count": value}


class DistinctOptions(Section):
    by: _Keys | None = None
    order: _Keys | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_keys(cls, value: object) -> object:
        return {"by": value} if isinstance(value, str | list) else value

    @pydantic.model_validator(mode="after")
    def _orders_within_keys(self) -> Self:
        if self.order and not self.by:
            raise ValueError("`order` chooses among the rows of a key, so it needs `by`")
        return self


def _key_pairs(value: object) -> object:
    """From a name, a mapping of this side's names to the other's, or a list of either."""
    items = value if isinstance(value, list | tuple) else [value]
    pairs = [p for i in items for p in (i.items() if isinstance(i, Mapping) else [(i, i)])]
    if not pairs or not all(isinstance(name, str) for pair in pairs for name in pair):
        raise ValueError(f"it must be names of columns, or {{left: right}}; got {value!r:.60}")
    return [{left: right} for left, right in pairs]


class JoinTerms(Section):
    """All of a join but its other side."""

    on: Annotated[list[dict[str, str]], BeforeValidator(_key_pairs)]
    how: Literal["inner", "left", "semi", "anti"] = "inner"
    condition: Sql | None = None
    suffix: Annotated[str, Field(min_length=1)] = "_right"

    @pydantic.model_validator(mode="before")
    @classmethod
    def _on_as_text(cls, value: object) -> object:
        """A dict that came from a YAML loader has True for a bare `on`."""
        if not isinstance(value, dict):
            return value
        return {"on" if key is True else key: item for key, item in value.items()}


class JoinOptions(JoinTerms):
    input: pydantic.SerializeAsAny[Input]  # from Python, it may be a mere `Reading`
    steps: list[StepOptions] = []


class StepOptions(Section):
    filter: Sql | None = None
    derive: Annotated[dict[str, Sql], Field(min_length=1)] | None = None
    moments: MomentsOptions | None = None
    calibrate: CalibrateOptions | None = None
    map: MapOptions | None = None
    select: Names | None = None
    aggregate: AggregateOptions | None = None
    kernel: KernelOptions | None = None
    fit: FitOptions | None = None
    predict: PredictOptions | None = None
    join: JoinOptions | None = None
    sort: _Keys | None = None
    limit: LimitOptions | None = None
    distinct: DistinctOptions | None = None
    unnest: _Keys | None = None
    drop: _Keys | None = None
    rename: Annotated[dict[str, str], Field(min_length=1)] | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_name_takes_defaults(cls, value: object) -> object:
        step = {value: None} if isinstance(value, str) else value
        if isinstance(step, dict) and step.keys() == {"limit", "offset"}:
            return {"limit": {"count": step["limit"], "offset": step["offset"]}}
        bare = [name for name in ("moments", "calibrate", "distinct") if step == {name: None}]
        return {bare[0]: {}} if bare else step

    @pydantic.model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(
                f"a step is exactly one of {', '.join(StepOptions.model_fields)}, with a value"
            )
        return self


class Output(Section):
    path: PathText
    format: Literal["parquet", "vortex", "csv"] = "parquet"
    escape_formulas: bool = True
    compression: Literal["snappy", "zstd", "none"] = "snappy"
    partition_by: Annotated[Names, BeforeValidator(as_list)] | None = None
    storage_options: StorageOptions | None = Field(None, repr=False)

    @pydantic.model_validator(mode="after")
    def _compresses_only_parquet(self) -> Self:
        if problem := problem_with_compression(self.format, self.compression):
            raise ValueError(problem)
        return self

    @pydantic.field_validator("path")
    @classmethod
    def _writable(cls, path: str) -> str:
        if path.startswith(("http://", "https://")):
            raise ValueError("HTTP cannot list or write a folder; use a store's URL, such as s3://")
        return path

    @pydantic.field_validator("partition_by")
    @classmethod
    def _fit_for_folders(cls, keys: list[str] | None) -> list[str] | None:
        for key in keys or ():
            if not (_FOLDER_KEY.fullmatch(key) and key.isprintable()):
                raise ValueError(
                    f"readers would not find {key!r} in a folder's name; a key has up to 50 "
                    "characters, none of / \\ = % : ? * [ ], and no _ or . at its start"
                )
        return keys

    @pydantic.field_serializer("path", when_used="json")
    def _without_secrets(self, path: str) -> str:
        return without_secrets(path)


class Cluster(Section):
    backend: Literal["auto", "cuda", "cpu", "emulate"] = "auto"
    executor: Literal["dask", "local"] = "dask"
    workers: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    dashboard_address: str | None = None
    scheduler: Annotated[str, Field(min_length=1)] | None = None
    timeout: Annotated[Real, Field(gt=0, le=1e9)] = DEFAULT_TIMEOUT
    trace: bool = True
    performance_report: PathText | None = None
    device_memory_limit: Annotated[Size, BeforeValidator(as_number)] | None = None
    protocol: Literal["tcp", "tls", "ucx"] | None = None
    # These go to dask-cuda as they are.
    rmm_pool_size: Size | None = None
    rmm_maximum_pool_size: Size | None = None
    rmm_release_threshold: Size | None = None
    rmm_async: bool | None = None
    rmm_managed_memory: bool | None = None

    @property
    def cuda_options(self) -> dict[str, Any]:
        names = {name for name in Cluster.model_fields if name.startswith("rmm_")}
        return self.model_dump(include=names | {"protocol"}, exclude_none=True)

    @property
    def dask_keys(self) -> list[str]:
        """The keys that are set, among those that only a Dask cluster acts on."""
        own = {"backend", "executor", "workers", "trace", "device_memory_limit"}
        defaults = Cluster()
        return [key for key, value in self if key not in own and value != getattr(defaults, key)]

    def memory_limit(self, device_memory: int | None) -> int | None:
        """`device_memory_limit` in bytes. A fraction counts only where there is a device."""
        if self.device_memory_limit is None:
            return None
        size = _size(self.device_memory_limit)
        return int(size if size > 1 else size * (device_memory or 0)) or None

    @pydantic.field_validator("device_memory_limit")
    @classmethod
    def _bytes_or_fraction(cls, limit: Size | None) -> Size | None:
        if limit is not None and not (0 < _size(limit) <= 1 or 1 << 16 <= _size(limit) < 1 << 60):
            raise ValueError(
                f"it must be a size from 64KiB, such as 20GB, or a fraction up to 1; got {limit!r}"
            )
        return limit

    @pydantic.field_serializer("scheduler", when_used="json-unless-none")
    def _without_secrets(self, address: str) -> str:
        return without_secrets(address)

    @pydantic.field_validator("dashboard_address")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        if address is None:
            return None
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise ValueError(f"it must be host:port, such as 127.0.0.1:8787; got {address!r}")
        return address


def _as_input(value: object) -> object:
    return value if isinstance(value, dict | Input) else {"path": value}


class Job(Section):
    input: Input | None = None
    tables: dict[str, Annotated[Input, BeforeValidator(_as_input)]] = {}
    sql: str | None = None
    steps: list[StepOptions] = []
    output: Output | None = None
    cluster: Cluster = Cluster()
    on_error: Literal["fail", "skip"] = "fail"

    @pydantic.model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.input is None) == (self.sql is None):
            raise ValueError("it needs either `input` or `sql`")
        if self.sql is None and self.tables:
            raise ValueError("`tables` are for `sql`, and it has none")
        if self.sql is not None and self.on_error == "skip":
            raise ValueError("`on_error: skip` cannot go with `sql`, where any row may matter")
        return self

"""A job's configuration: what it may say, and messages for when it says something else."""

from __future__ import annotations

import codecs
import difflib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar, get_args

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import ErrorDetails

from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments.model.splines import spline_parts
from tailrace.kernels.runtime.urls import is_url, without_secrets
from tailrace.pipeline.yaml_text import Place, line_of, load_yaml

JobSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
DEFAULT_TIMEOUT = 30.0
_EXPONENT_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


def _text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: object) -> object:
    return list(value) if isinstance(value, list | tuple) else [value]


def _unpacked(value: Any) -> object:
    """Arrays and tuples as lists."""
    if isinstance(value, list | tuple):
        return [_unpacked(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _number(value: object) -> object:
    """YAML 1.1 takes 1e-05, which is how Python and JSON write it, for text."""
    return float(value) if isinstance(value, str) and _EXPONENT_FORM.fullmatch(value) else value


def _whole(value: object) -> object:
    """1e6 is how people write a million."""
    number = _number(value)
    return int(number) if isinstance(number, float) and number.is_integer() else value


def _dtype_name(value: Any) -> object:
    return np.dtype(value).name if isinstance(value, type | np.dtype) else value


def _scalar(value: Any) -> object:
    number = _number(value.item() if isinstance(value, np.generic) else value)
    if not isinstance(number, int | float):
        raise ValueError(f"it must be a number or a truth value; got {value!r}")
    return number


def _sql(value: object) -> object:
    """YAML has already read a bare number or truth value."""
    return repr(value) if isinstance(value, int | float) else value


def _size(value: Size) -> float:
    from dask.utils import parse_bytes

    try:
        return parse_bytes(value) if isinstance(value, str) else value
    except ValueError:
        return 0


def function_name(function: object) -> str:
    if isinstance(function, str):
        return function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{getattr(named, '__qualname__', '')}"


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice")
    return names


PathText = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Real = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_whole)]
Scalar = Annotated[Any, BeforeValidator(_scalar)]
Names = Annotated[list[str], Field(min_length=1), AfterValidator(_distinct)]
Character = Annotated[str, Field(pattern=r"^[\t -~]$")]
Sql = Annotated[str, BeforeValidator(_sql)]
Size: TypeAlias = int | float | str
Model = TypeVar("Model", bound="Section")


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, strict=True)


class CsvOptions(Section):
    delimiter: Character | None = None
    decimal_point: Character = "."
    encoding: str = "utf-8"
    skip_rows: Annotated[Whole, Field(ge=0)] = 0
    skip_empty_rows: bool | None = None
    column_names: Names | None = None
    null_values: list[str] | None = None
    types: dict[str, str] = {}

    @pydantic.field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            " ".encode(encoding)
        except LookupError:
            raise ValueError(f"there is no text encoding {encoding!r}") from None
        return codecs.lookup(encoding).name


class Reading(Section):
    """What applies to tables in memory too."""

    columns: Names | None = None
    partition_rows: Annotated[Whole, Field(ge=1)] | None = None


class Input(Reading):
    path: Annotated[list[PathText], BeforeValidator(_listed), Field(min_length=1)]
    format: Literal["vortex", "parquet", "arrow", "csv"] | None = None
    prune: bool = True
    hive: bool = True
    csv: CsvOptions | None = None
    storage_options: dict[str, Any] | None = Field(None, repr=False)

    @pydantic.field_serializer("path", when_used="json")
    def _without_secrets(self, paths: list[str]) -> list[str]:
        return [without_secrets(path) for path in paths]

    @pydantic.field_serializer("storage_options", when_used="json-unless-none")
    def _only_keys(self, options: dict[str, Any]) -> dict[str, str]:
        return dict.fromkeys(options, "***")


class MomentsOptions(Section):
    max_degree: Whole = Field(9, ge=0, le=24)
    value: bool = False


class SplineOptions(Section):
    knots: Annotated[list[Real], BeforeValidator(_unpacked)]
    coefficients: Annotated[list[list[Real]], BeforeValidator(_unpacked)]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_ppoly(cls, value: Any) -> object:
        if not (hasattr(value, "x") and hasattr(value, "c")):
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
    inputs: Annotated[list[str], BeforeValidator(_listed)] = []
    arguments: Annotated[list[Scalar], BeforeValidator(_listed)] = []
    outputs: Annotated[dict[str, str], Field(min_length=1)]
    template: Annotated[
        list[Annotated[bool | int | str, BeforeValidator(_dtype_name)]], BeforeValidator(_listed)
    ] = []
    constants: dict[str, Scalar] = {}
    block: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    shared: Annotated[Whole, Field(ge=0)] = 0


class AggregateOptions(Section):
    by: Annotated[list[str], BeforeValidator(_listed), AfterValidator(_distinct)] = []
    values: dict[str, Sql] = {}

    @pydantic.model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.by or self.values):
            raise ValueError("it needs `by`, `values` or both")
        return self


class Step(Section):
    filter: Sql | None = None
    derive: Annotated[dict[str, Sql], Field(min_length=1)] | None = None
    moments: MomentsOptions | None = None
    calibrate: CalibrateOptions | None = None
    map: MapOptions | None = None
    select: Names | None = None
    aggregate: AggregateOptions | None = None
    kernel: KernelOptions | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_name_takes_defaults(cls, value: object) -> object:
        step = {value: None} if isinstance(value, str) else value
        bare = [name for name in ("moments", "calibrate") if step == {name: None}]
        return {bare[0]: {}} if bare else step

    @pydantic.model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(
                f"a step is exactly one of {', '.join(Step.model_fields)}, with a value"
            )
        return self


class Output(Section):
    path: PathText
    format: Literal["parquet", "vortex", "csv"] = "parquet"
    escape_formulas: bool = True

    @pydantic.field_validator("path")
    @classmethod
    def _local(cls, path: str) -> str:
        if is_url(path):
            raise ValueError("it must be a folder on a mounted file system, not a URL")
        return path


class Cluster(Section):
    backend: Literal["auto", "cuda", "cpu", "emulate"] = "auto"
    workers: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    dashboard_address: str | None = None
    scheduler: Annotated[str, Field(min_length=1)] | None = None
    timeout: Annotated[Real, Field(gt=0, le=1e9)] = DEFAULT_TIMEOUT
    trace: bool = True
    performance_report: PathText | None = None
    device_memory_limit: Annotated[Size, BeforeValidator(_number)] | None = None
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

    def memory_limit(self, device_memory: int | None) -> int | None:
        """In bytes. A fraction needs a device."""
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


class Job(Section):
    input: Input
    steps: list[Step] = []
    output: Output | None = None
    cluster: Cluster = Cluster()
    on_error: Literal["fail", "skip"] = "fail"


def load_job(source: JobSource, overrides: Mapping[str, Any] | None = None) -> tuple[Job, Path]:
    """The checked job, and the folder that its paths are relative to."""
    data: Any
    if isinstance(source, Mapping):
        data, tree, name, folder = _copied(source), None, "the job", Path.cwd()
    else:
        path = Path(source).expanduser()
        (data, tree), name, folder = load_yaml(path), str(path), path.absolute().parent
    for key, value in (overrides or {}).items():
        _override(data, key, value)

    def line(place: Place) -> str:
        key = "".join(f"{part}." for part in place)
        is_set = any(f"{k}.".startswith(key) or key.startswith(f"{k}.") for k in overrides or ())
        number = None if is_set else line_of(tree, place)
        return f"line {number}: " if number else ""

    return checked(Job, data, f"{name} is not a valid job", line), folder


def checked(
    model: type[Model], data: object, heading: str, line: Callable[[Place], str] = lambda _: ""
) -> Model:
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        problems = "".join(
            f"\n  {line(detail['loc'])}{_explain(model, detail)}" for detail in error.errors()
        )
        raise UsageError(f"{heading}:{problems}") from None


def _copied(data: Any) -> Any:
    """The containers alone, which overrides may change."""
    if isinstance(data, Mapping):
        return {key: _copied(value) for key, value in data.items()}
    return [_copied(item) for item in data] if isinstance(data, list) else data


def _override(data: Any, key: str, value: object) -> None:
    *parents, last = (int(part) if part.isdecimal() else part for part in key.split("."))
    try:
        for part in parents:
            if isinstance(data, dict) and data.get(part) is None:
                data[part] = {}
            data = data[part]
        data[last] = value
    except (IndexError, TypeError):
        raise UsageError(f"cannot set {key}: the job has no such place") from None


def _explain(model: type[Section], detail: ErrorDetails) -> str:
    place = detail["loc"]
    key = ".".join(map(str, place)) or "the top level"
    if detail["type"] == "extra_forbidden":
        allowed = list(_section_at(model, place[:-1]).model_fields)
        close = difflib.get_close_matches(str(place[-1]), allowed, n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        return f"{key}: unknown key{hint}; allowed: {', '.join(allowed)}"
    if detail["type"] == "missing":
        return f"{key}: this key is required"
    if detail["type"] == "value_error":
        return f"{key}: {detail['ctx']['error']}"
    problem = detail["msg"].replace("Input should", "it should")
    if detail["type"] == "model_type":
        keys = ", ".join(_section_at(model, place).model_fields)
        problem = f"it should be a mapping with the keys {keys}"
    shown = "" if "storage_options" in place else f"; got {repr(detail['input'])[:80]}"
    return f"{key}: {problem}{shown}"


def _section_at(section: type[Section], place: Place) -> type[Section]:
    for part in place:
        if isinstance(part, str):
            annotation = section.model_fields[part].annotation
            candidates = (annotation, *get_args(annotation))
            section = next(c for c in candidates if isinstance(c, type(Section)))
    return section

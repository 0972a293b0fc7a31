"""From a file or a dict to a checked job, with messages for when it says something it may not."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, get_args

import pydantic
from pydantic_core import ErrorDetails

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.job.config import Job, Section
from tailrace.pipeline.job.yaml_text import Place, line_of, load_yaml

JobSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
Model = TypeVar("Model", bound=Section)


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

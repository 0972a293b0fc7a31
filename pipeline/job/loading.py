"""Checking a job against its models, and putting pydantic's errors into a user's words."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import pydantic
from pydantic_core import ErrorDetails

from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.job.config import Input, Job, ParameterOptions, Section
from tailrace.pipeline.job.document import Document, JobSource, read_job
from tailrace.pipeline.job.yaml_text import Place

Model = TypeVar("Model", bound=Section)


def load_job(source: JobSource, overrides: Mapping[str, Any] | None = None) -> tuple[Job, Path]:
    """The checked job, and the folder that its paths are relative to."""
    document = read_job(source, overrides or {})
    return checked_job(document), document.folder


def checked_job(document: Document) -> Job:
    return checked(Job, document.data, f"{document.name} is not a valid job", document.line)


def checked(
    model: type[Model], data: object, heading: str, line: Callable[[Place], str] = lambda _: ""
) -> Model:
    """Validates `data`, or raises one UsageError that lists each problem below the `heading`."""
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        problems = "".join(
            f"\n  {line(detail['loc'])}{_explain(model, detail)}" for detail in error.errors()
        )
        raise UsageError(without_secrets(f"{heading}:{problems}")) from None


def _explain(model: type[Section], detail: ErrorDetails) -> str:
    place = detail["loc"]
    key = ".".join(str(part) for part in place if part != "[key]") or "the top level"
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
    given = without_secrets(repr(detail["input"]))  # Once it is cut short, a URL is hard to see.
    shown = "" if "storage_options" in place else f"; got {given[:80]}"
    return f"{key}: {problem}{shown}"


def _section_at(section: type[Section], place: Place) -> type[Section]:
    """The model of the mapping at that place, whose keys a message can then list."""
    if section is Job and place[:1] == ("tables",):
        section, place = Input, place[2:]
    elif section is Job and place[:1] == ("params",):
        section, place = ParameterOptions, place[2:]
    for part in place:
        if isinstance(part, str):
            section.model_rebuild()  # An annotation may name a class that is defined later.
            annotation = section.model_fields[part].annotation
            candidates = (annotation, *get_args(annotation))
            section = next(c for c in candidates if isinstance(c, type(Section)))
    return section

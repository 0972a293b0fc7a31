"""A job as it was written, before it is checked.

This module imports little, so that the command can look at a job before its slow imports begin.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import yaml

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.job.parameter_text import guess_type
from tailrace.pipeline.job.yaml_text import MAX_DEPTH, Place, Spelt, line_of, load_yaml

JobSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_SQL_NUMBER = re.compile(r"[-+0-9.:eE]+")
_OCTAL_OR_BASE_60 = re.compile(r"[-+]?0[0-7_]+|.*:.*")


class Document(NamedTuple):
    """A job's plain data, with what it takes to name the line of a mistake."""

    data: Any  # with the overrides in place
    name: str  # what messages call the job
    folder: Path  # what its paths are relative to
    tree: yaml.Node | None  # the parsed file, which knows the line of each key
    overridden: Collection[str]  # the dotted keys whose values did not come from the file

    def line(self, place: Place) -> str:
        """Gives "line 3: " for a message about that key, or "" if it is not from the file."""
        key = "".join(f"{part}." for part in place)
        is_set = any(f"{k}.".startswith(key) or key.startswith(f"{k}.") for k in self.overridden)
        number = None if is_set else line_of(self.tree, place)
        return f"line {number}: " if number else ""

    def get(self, *keys: str) -> Any:
        """The value under those nested keys, or None if there is none."""
        found = self.data
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found


def read_job(source: JobSource, overrides: Mapping[str, Any]) -> Document:
    """Reads a YAML file, or copies a dict. `overrides` maps dotted keys to new values."""
    try:
        return _read_job(source, overrides)
    except RecursionError:  # Aliases, or a dict, can nest deeper than YAML's text may.
        name = "the job" if isinstance(source, Mapping) else source
        raise UsageError(f"{name} is nested more than {MAX_DEPTH} deep") from None


def _read_job(source: JobSource, overrides: Mapping[str, Any]) -> Document:
    if isinstance(source, Mapping):
        document = Document(_copied(source), "the job", Path.cwd(), None, overrides)
    else:
        path = Path(source).expanduser()
        data, tree = load_yaml(path)
        document = Document(data, str(path), path.absolute().parent, tree, overrides)
    for key, value in overrides.items():
        _override(document.data, key, value)
    return document._replace(data=_as_meant(document.data, (), document))


def _as_meant(data: Any, place: Place, document: Document) -> Any:
    """Replaces each `Spelt`. SQL and the defaults of parameters stay as they were typed.

    Any other value is as YAML read it, with a warning where that may surprise.
    """
    if len(place) == 2 and place[0] == "params":
        data = _with_default_as_typed(data)
    if isinstance(data, dict):
        plain: dict[Any, Any] = {k.value if isinstance(k, Spelt) else k: v for k, v in data.items()}
        return {key: _as_meant(item, (*place, key), document) for key, item in plain.items()}
    if isinstance(data, list):
        return [_as_meant(item, (*place, k), document) for k, item in enumerate(data)]
    if not isinstance(data, Spelt):
        return data
    if not isinstance(data.value, int | float):
        return data.value
    is_sql = _is_sql(place)
    if is_sql and _SQL_NUMBER.fullmatch(data.text):
        return data.text
    is_word = is_sql and isinstance(data.value, bool)  # A word such as `no` could name a column.
    if is_word or (_OCTAL_OR_BASE_60.fullmatch(data.text) and abs(data.value) > 7):
        key = ".".join(map(str, place))
        problem = f"YAML reads {data.text} as {str(data.value).lower()}"
        advice = "quote it if it is a column's name" if is_word else "write that if it is meant"
        warnings.warn(
            f"{document.name}: {document.line(place)}{key}: {problem}; {advice}", stacklevel=2
        )
    return data.value


def _with_default_as_typed(parameter: Any) -> Any:
    """A path gets a default's own text, so 1.10 must not become 1.1, nor 007 become 7."""
    keys = parameter if isinstance(parameter, dict) else {"default": parameter}
    if not isinstance(default := keys.get("default"), Spelt):
        return parameter
    return {"type": guess_type(default.text), **keys, "default": default.text}


def _is_sql(place: Place) -> bool:
    while place[:1] == ("steps",) and place[2:4] == ("join", "steps"):
        place = place[3:]
    return place[:1] == ("steps",) and (
        place[2:] in (("filter",), ("join", "condition"))
        or place[2:-1] in (("derive",), ("aggregate", "values"))
    )


def _copied(data: Any) -> Any:
    """Copies the dicts and lists, so that overrides leave the caller's own unchanged."""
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

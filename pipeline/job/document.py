"""A job as it was written, before it is checked. Reading one imports little."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import yaml

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.job.yaml_text import Place, line_of, load_yaml

JobSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]


class Document(NamedTuple):
    """A job's plain data, with what it takes to name the line of a mistake."""

    data: Any  # with the overrides in place
    name: str
    folder: Path  # which its paths are relative to
    tree: yaml.Node | None
    overridden: Collection[str]

    def line(self, place: Place) -> str:
        """The start of a message about that key, if the file has a line for it."""
        key = "".join(f"{part}." for part in place)
        is_set = any(f"{k}.".startswith(key) or key.startswith(f"{k}.") for k in self.overridden)
        number = None if is_set else line_of(self.tree, place)
        return f"line {number}: " if number else ""

    def get(self, *keys: str) -> Any:
        """What it has under those nested keys, or None."""
        found = self.data
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found


def read_job(source: JobSource, overrides: Mapping[str, Any]) -> Document:
    """`overrides` maps dotted keys to values."""
    if isinstance(source, Mapping):
        document = Document(_copied(source), "the job", Path.cwd(), None, overrides)
    else:
        path = Path(source).expanduser()
        data, tree = load_yaml(path)
        document = Document(data, str(path), path.absolute().parent, tree, overrides)
    for key, value in overrides.items():
        _override(document.data, key, value)
    return document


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

"""The values that a job's parameters have in one run."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.job.config import ParameterOptions
from tailrace.pipeline.job.parameter_text import read_as, spell


class Parameter(NamedTuple):
    """A declared parameter, with its value for this run."""

    declared: ParameterOptions
    text: str | None  # what a path gets; None if the value is null
    value: Any  # what SQL gets
    origin: str  # where the value came from, in words for the user

    @property
    def shown(self) -> str | None:
        """The text for a log or a report."""
        return self.text and without_secrets(self.text)


Parameters: TypeAlias = Mapping[str, Parameter]


def resolve(declared: Mapping[str, ParameterOptions], given: object) -> Parameters:
    """Each value is the given one, or else the environment's, or else the default."""
    if not isinstance(given, Mapping):
        raise UsageError(f"`params` must be a mapping of names to values; got {given!r:.60}")
    problems = [undeclared(str(name), declared) for name in given if name not in declared]
    found = {}
    for name, options in declared.items():
        if name in given:
            value, origin = given[name], "given"
        elif name in os.environ:
            value, origin = os.environ[name], "from the environment"
        elif not options.is_required:
            value, origin = options.default, "the default"
        else:
            problems.append(
                f"params.{name} needs a value: give --param {name}=VALUE (params= in Python), "
                f"or set the environment variable {name}"
            )
            continue
        try:
            found[name] = _parameter(options, value, origin)
        except ValueError as error:
            problems.append(f"params.{name} ({origin}): {error}")
    if problems:
        raise UsageError(without_secrets("\n".join(problems)))
    return found


def undeclared(name: str, declared: Iterable[str]) -> str:
    """The message for a name that is not among the job's `params`."""
    names = list(declared)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" (did you mean {close[0]}?)" if close else ""
    listed = ", ".join(names) or "none"
    return f"the job has no parameter {name!r}{hint}; its `params` declare {listed}"


def described(parameters: Parameters) -> list[str]:
    """A line for each, such as `day = 2026-01-31 (date, given)`."""
    return [
        f"{name} = {'null' if each.text is None else each.shown} "
        f"({each.declared.type}, {each.origin})"
        for name, each in parameters.items()
    ]


def _parameter(options: ParameterOptions, value: object, origin: str) -> Parameter:
    if value is None:
        if options.is_required or options.default is not None:
            raise ValueError("only a parameter whose default is null can be None")
        return Parameter(options, None, None, origin)
    _, text = spell(str(value) if isinstance(value, np.generic) else value)
    return Parameter(options, text, read_as(options.type, text), origin)

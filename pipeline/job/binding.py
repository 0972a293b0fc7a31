"""Putting the values of a job's parameters into its paths and its SQL.

This happens after the job has been parsed and checked, so a value is never read as YAML. In SQL it
becomes a constant of the parsed tree. In a path it is refused if it would be more than a name.
"""

from __future__ import annotations

import decimal
import math
import re
from typing import Any, TypeVar, cast

from tailrace.kernels.compute.expressions.parameters import SqlWithValues
from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import is_url, without_secrets
from tailrace.pipeline.job import config, loading
from tailrace.pipeline.job.parameters import Parameter, Parameters, undeclared

_Value = TypeVar("_Value")

# The keys whose text, or whose items' text, is a path; and those where it is SQL.
_PATH_KEYS: dict[type, set[str]] = {
    config.Input: {"path"},
    config.Output: {"path"},
    config.Cluster: {"performance_report"},
    config.KernelOptions: {"source"},
    config.FitOptions: {"save"},
    config.PredictOptions: {"model"},
}
_SQL_KEYS: dict[type, set[str]] = {
    config.StepOptions: {"filter", "derive", "sort"},
    config.AggregateOptions: {"by", "values"},
    config.DistinctOptions: {"by", "order"},
    config.JoinOptions: {"condition"},
}
_IN_PATH = re.compile(r"\$\$|\$\{(?P<name>[^}]*)(?P<end>\}?)|\$(?P<bare>\w+)")
_IN_SQL = re.compile(r"\$(\w+)")
# Comments and quoted names are matched only so that an apostrophe in them starts no string.
_SQL_PIECE = re.compile(r"""--[^\n]*|/\*.*?\*/|"[^"]*"|(?P<text>'[^']*'|\$\{\w+\})""", re.DOTALL)
_REFERENCE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_WILDCARD = re.compile(r"[*?\[\]]")
_URL_SYNTAX = re.compile(r"[%#@\\]|::")


def bind(job: config.Job, parameters: Parameters) -> config.Job:
    """The job with its paths filled in, and with the values attached to its steps' SQL."""
    if not parameters:
        return job
    bound = _bound(job, parameters, "")
    if bound.output:  # a value may have made it a URL that cannot be written to
        keys = {key: getattr(bound.output, key) for key in bound.output.model_fields_set}
        loading.checked(config.Output, keys, "with its parameters, the job's output is not valid")
    return bound


def filled_path(path: str, parameters: Parameters, key: str) -> str:
    """The path with the value for each `${name}`. Errors call it `key`."""
    if not parameters:
        return path
    filled, position = "", 0
    for found in _IN_PATH.finditer(path):
        filled += path[position : found.start()]
        try:
            filled += _replacement(found, parameters, filled)
        except ValueError as error:
            raise UsageError(without_secrets(f"{key}: {error}")) from None
        position = found.end()
    return filled + path[position:]


def require_no_text_in_sql(sql: str, parameters: Parameters, key: str) -> None:
    """`day = '${day}'` would compare with those very characters, and silently match nothing."""
    for text in _SQL_PIECE.findall(sql) if parameters else ():
        for braced, bare in _REFERENCE.findall(text):
            if braced or bare in parameters:
                name = braced or bare
                raise UsageError(
                    f"{key}: in SQL, write ${name} with no braces or quotes around it, and join it "
                    "to other text with ||. For a plain $ in text, write '$' || '...'"
                )


def _bound(item: _Value, parameters: Parameters, key: str, role: str = "") -> _Value:
    """`role` is "path" or "sql" if that is what any text within the item is."""
    bound: Any = item
    if isinstance(item, config.LimitOptions):
        bound = _bound_limit(item, parameters, key)
    elif isinstance(item, config.Section):
        changes = {
            name: _bound(value, parameters, f"{key}.{name}".lstrip("."), _role(item, name))
            for name, value in item
            if name in item.model_fields_set
        }
        bound = item.model_copy(update=changes)
    elif isinstance(item, dict):
        bound = {k: _bound(v, parameters, f"{key}.{k}", role) for k, v in item.items()}
    elif isinstance(item, list):
        keys = [key if role else f"{key}.{number}" for number in range(len(item))]
        bound = [_bound(v, parameters, k, role) for k, v in zip(keys, item, strict=True)]
    elif isinstance(item, str) and role == "path":
        bound = filled_path(item, parameters, key)
    elif isinstance(item, str) and role == "sql":
        require_no_text_in_sql(item, parameters, key)
        if names := [name for name in _IN_SQL.findall(item) if name in parameters]:
            bound = SqlWithValues(item, {name: parameters[name].value for name in names})
    return cast(_Value, bound)


def _bound_limit(
    limit: config.LimitOptions, parameters: Parameters, key: str
) -> config.LimitOptions:
    """Puts a number in place of each `$name`, and checks it as if the job had said that number."""
    keys = {name: getattr(limit, name) for name in limit.model_fields_set}
    for name, written in keys.items():
        if not isinstance(written, str):
            continue
        if not (parameter := parameters.get(written[1:])):
            raise UsageError(f"{key}: {undeclared(written[1:], parameters)}")
        value = parameter.value
        if not (
            isinstance(value, decimal.Decimal | float)
            and math.isfinite(value)
            and value == int(value)
        ):
            found = f"the {parameter.declared.type} {parameter.shown!r:.60}"
            raise UsageError(f"{key}: {written} must be a whole number; got {found}")
        keys[name] = int(value)
    return loading.checked(config.LimitOptions, keys, f"with its parameters, {key} is not valid")


def _role(section: config.Section, name: str) -> str:
    if name in _PATH_KEYS.get(type(section), ()):
        return "path"
    return "sql" if name in _SQL_KEYS.get(type(section), ()) else ""


def _replacement(found: re.Match[str], parameters: Parameters, before: str) -> str:
    """For a match of `_IN_PATH` that follows that start of a path."""
    name, bare = found["name"], found["bare"]
    if bare in parameters:
        raise ValueError(f"write ${{{bare}}} for the parameter, or $${bare} for that very text")
    if name is None:
        return found[0] if bare else "$"
    if not found["end"]:
        raise ValueError("a ${ has no closing brace")
    if name not in parameters:
        raise ValueError(f"{undeclared(name, parameters)}. For a plain $, write $$")
    parameter = parameters[name]
    if problem := _problem_in_path(parameter, before):
        raise ValueError(f"the value of {name} {problem}; got {parameter.shown!r:.100}")
    return parameter.text or ""


def _problem_in_path(parameter: Parameter, before: str) -> str | None:
    """Why its value cannot follow that start of a path, if there is a reason."""
    text = parameter.text
    if not text:
        return "cannot be empty or null in a path"
    if _WILDCARD.search(text) or not text.isprintable():
        return "cannot have * ? [ ] or a control character in a path"
    if parameter.declared.type == "path" and not before:
        return None
    if {"", ".", ".."} & {*text.split("/")} or (text.startswith("~") and not before):
        advice = "" if before else " (`type: path` allows any folder at a path's start)"
        return f"must stay below the folder that the path names{advice}"
    if is_url(before) and _URL_SYNTAX.search(text):
        return "cannot have % # @ \\ or :: in a URL"
    return None

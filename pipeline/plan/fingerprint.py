"""A fingerprint records all that decides what a job writes, so a run resumes only its own work."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tailrace.kernels.storage.urls import is_url, without_secrets
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.job import config
from tailrace.pipeline.job.parameters import Parameter, Parameters
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.query import Query, SqlSource
from tailrace.pipeline.plan.step import Step

_SHOWN_CHANGES = 8


def fingerprint(
    plan: Plan,
    reading: config.Reading,
    steps: Sequence[config.StepOptions],
    output: config.Output,
    folder: Path | None,
    parameters: Parameters,
) -> dict[str, Any]:
    """Returns the job's input files, steps and output settings, in a form that JSON can hold.

    Defaults are left out, so that the new keys of a later release do not count as a change.

    Paths are relative to the output's `folder`, so that inputs and output can move together. For an
    output at a URL, `folder` is None and paths are absolute.
    """
    of_output = _settings(output, "path", "storage_options")
    query = Query(plan.job_source, plan.job_steps, reading, steps)
    found = {**_of_rows(query, folder, plan.selection.unreadable), "output": of_output}
    if parameters:
        found["params"] = {name: _of_parameter(each) for name, each in parameters.items()}
    return found


def steps_digest(query: Query) -> str:
    """A hash of what its steps and its SQL say. The paths of its inputs are no part of it."""

    def described(own: Query) -> list[Any]:
        found: list[Any] = []
        if isinstance(source := own.source, SqlSource):
            found.append([source.text, repr(sorted(source.parameters.items()))])
            found += map(described, source.tables.values())
        for options, step in zip(own.configured, own.steps, strict=True):
            if options.join and isinstance(step, Join) and step.other:
                found.append([_settings(options.join, "input", "steps"), described(step.other)])
            else:
                found.append(_settings(options))
        return found

    return hashlib.sha256(json.dumps(described(query)).encode()).hexdigest()


def reads_only_files(job: Mapping[str, Any]) -> bool:
    """Whether all of a job's inputs are files, the only kind whose changes a fingerprint shows."""
    sides = (step["other"] for step in job["steps"] if "other" in step)
    return job["files"] is not None and all(map(reads_only_files, sides))


def differences(old: Mapping[str, Any], new: Mapping[str, Any], folder: Path | None) -> list[str]:
    """Says in a few lines what has changed between two fingerprints."""
    changes = [*_parameter_changes(old, new), *_changes(old, new, folder, "")]
    hidden = len(changes) - _SHOWN_CHANGES
    return changes[:_SHOWN_CHANGES] + [f"and {hidden:,} more things have changed"] * (hidden > 0)


def _of_rows(query: Query, folder: Path | None, unreadable: Collection[str] = ()) -> dict[str, Any]:
    def of_step(options: config.StepOptions, step: Step) -> dict[str, Any]:
        if not (options.join and isinstance(step, Join) and step.other):
            return {"settings": _settings(options), "code": step.digest}
        settings = {"join": _settings(options.join, "input", "steps")}
        return {"settings": settings, "code": None, "other": _of_rows(step.other, folder)}

    source = query.source
    found: dict[str, Any] = {
        "files": None,
        "input": _settings(query.reading, "path", "storage_options"),
        "steps": [of_step(*pair) for pair in zip(query.configured, query.steps, strict=True)],
    }
    if isinstance(source, FileSource):
        found["files"] = {
            recorded_name(path, folder): [*stamp, without_secrets(path) not in unreadable]
            for path, stamp in source.stamps().items()
        }
    elif isinstance(source, SqlSource):
        # Only a hash is recorded, since the query's text may hold a URL with a secret.
        text = repr((source.text, sorted(source.parameters.items())))
        tables = [_of_rows(table, folder) for table in source.tables.values()]
        found |= {"files": {}, "sql": hashlib.sha256(text.encode()).hexdigest(), "tables": tables}
    return found


def _of_parameter(parameter: Parameter) -> str:
    """Text that looks like a URL with a secret is stored without it, and told apart by a hash."""
    found = f"the {parameter.declared.type} {json.dumps(parameter.shown)}"
    if parameter.text == parameter.shown:
        return found
    return f"{found} ({hashlib.sha256(json.dumps(parameter.text).encode()).hexdigest()})"


def _parameter_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    before, after = old.get("params", {}), new.get("params", {})
    for name in {**before, **after}:
        was, now = before.get(name, "undeclared"), after.get(name, "undeclared")
        if was != now:
            yield f"params.{name} has changed from {was[:200]} to {now[:200]}"


def _changes(
    old: Mapping[str, Any], new: Mapping[str, Any], folder: Path | None, within: str
) -> Iterator[str]:
    """Yields each change. For a join's other side, `within` is the join's key and a dot."""
    for section in ("input",) if within else ("input", "output"):
        for key in sorted({*old[section], *new[section]}):
            values = old[section].get(key), new[section].get(key)
            yield from _change(f"{within}{section}.{key}", *values)
    counts = len(old["steps"]), len(new["steps"])
    if counts[0] != counts[1]:
        yield f"the number of {within}steps has changed from {counts[0]} to {counts[1]}"
    for number in range(counts[0] if counts[0] == counts[1] else 0):
        was, now, key = old["steps"][number], new["steps"][number], f"{within}steps.{number}"
        changes = list(_change(key, was["settings"], now["settings"]))
        yield from changes
        if was["code"] != now["code"] and not changes:
            yield f"the code of {key}.{next(iter(now['settings']))} has changed"
        if "other" in was and "other" in now:
            yield from _changes(was["other"], now["other"], folder, f"{key}.join.")
    if old.get("sql") != new.get("sql"):
        yield f"{within}sql or its parameters have changed"
    else:
        for was, now in zip(old.get("tables", ()), new.get("tables", ()), strict=False):
            yield from _changes(was, now, folder, f"{within}tables.")
    yield from _file_changes(old["files"], new["files"], folder)


def _change(key: str, old: object, new: object) -> Iterator[str]:
    # The values are compared as text, because the order of a step's entries matters.
    was, now = ("its default" if value is None else json.dumps(value) for value in (old, new))
    if was != now:
        yield f"{key} has changed from {was[:200]} to {now[:200]}"


def _file_changes(
    old: Mapping[str, Any] | None, new: Mapping[str, Any] | None, folder: Path | None
) -> Iterator[str]:
    if old is None or new is None:
        yield "its input may have changed: only a job that reads files can be resumed"
        return
    for name in {**old, **new}:
        path = name if is_url(name) or not folder else os.path.normpath(folder.resolve() / name)
        if name not in old or name not in new:
            yield f"the input {path} {'was added' if name in new else 'is gone'}"
        elif old[name][:-1] != new[name][:-1]:
            yield f"the input {path} has changed"
        elif old[name] != new[name]:
            yield f"the input {path} can {'now' if new[name][-1] else 'no longer'} be opened"
    if old.keys() == new.keys() and list(old) != list(new):
        yield "the order of the inputs has changed"


def recorded_name(path: str, folder: Path | None) -> str:
    """Returns the name under which a fingerprint records an input file."""
    if is_url(path):
        return without_secrets(path)
    real = os.path.realpath(path)
    return os.path.relpath(real, folder.resolve()) if folder else real


def _settings(section: config.Section, *left_out: str) -> dict[str, Any]:
    return section.model_dump(mode="json", exclude_defaults=True, exclude=set(left_out))

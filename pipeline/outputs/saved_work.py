"""The records of finished work in a journal: writing them, and finding which still count."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tailrace.kernels.storage.durable import checksum
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.outputs.folder import PART, OutputFolder
from tailrace.pipeline.outputs.journal import STAGED, Journal, is_staged, schema_text, stored_schema
from tailrace.pipeline.outputs.place import WORK_FOLDER
from tailrace.pipeline.outputs.sinks import Earlier, Outcome, Part, Partial


@dataclass
class Takeover(Earlier):
    """What a run finds in its output, and so how it must write there."""

    # If set, the run's parts stay drafts until all are written. Otherwise each is named at once.
    is_staged: bool = False
    replaces: Sequence[str] = ()  # the old files that the run's parts replace
    continues: bool = False  # the run adds to the journal's records
    saved: set[str] = field(default_factory=set)  # the files in `_resume` that those records name
    is_published: bool = False  # some parts have their names, from a run that skipped others
    is_incremental: bool = False
    base: Mapping[str, Any] | None = None  # the report of the output that it adds to
    swap: Mapping[str, Any] | None = None  # a plan whose swap must be finished first


def part_record(number: int, outcome: Outcome, backend: str, stages: bool) -> dict[str, Any]:
    drafts = [[p.draft, p.folder, p.nbytes, *[p.piece] * bool(p.piece)] for p in outcome.parts]
    return _record([number], outcome, backend) | {
        "rows": outcome.rows,
        "schema": schema_text(outcome.schema),
        "escaped_cells": outcome.escaped_cells,
        **({"drafts": drafts} if stages else {}),
    }


def partial_record(partial: Partial, outcome: Outcome, backend: str, name: str) -> dict[str, Any]:
    return _record(partial.numbers, outcome, backend) | {
        "partial": name.removeprefix(f"{WORK_FOLDER}/"),
        "level": partial.level,
        "crc32": outcome.checksum,
    }


def saved_work(output: OutputFolder, plan: Mapping[str, Any]) -> Takeover:
    """Finds the recorded work whose files are still whole, and which so need not be done again.

    A later record replaces any earlier one that shares a partition with it.
    """
    place, covered = output.place, set[int]()
    earlier = Takeover(plan["partitions"], is_staged=is_staged(plan), continues=True)
    earlier.is_published = plan.get("is_published", False)
    records = [(record, _files(record, plan)) for record in reversed(Journal(place).records())]
    parts = [part for _, files in records for part in files]
    sizes = place.sizes(name for part in parts for name in (part.draft, part.name) if name)
    for record, files in records:
        numbers, tally = record["partitions"], Tally.from_json(record)
        files = [p._replace(draft="") if sizes.get(p.name) == p.nbytes else p for p in files]
        is_whole = all(sizes.get(part.draft or part.name) == part.nbytes for part in files)
        if not is_whole or covered.intersection(numbers):
            continue
        if "partial" in record:
            with place.local_copy(files[0].draft) as path:
                if checksum(path) != record["crc32"]:
                    continue
            table = place.source(files[0].draft)
            earlier.partials.append(Partial(numbers, tally, table, record["level"]))
        else:
            earlier.parts[numbers[0]] = Outcome(
                record["rows"],
                stored_schema(record["schema"]),
                tally,
                escaped_cells=record["escaped_cells"],
                file_bytes=record["bytes"],
                parts=files,
            )
        covered.update(numbers)
        earlier.backends.add(record["backend"])
        earlier.saved.update(part.draft for part in files if part.draft)
    return earlier


def _record(numbers: Sequence[int], outcome: Outcome, backend: str) -> dict[str, Any]:
    own = {"partitions": list(numbers), "bytes": outcome.file_bytes, "backend": backend}
    return own | outcome.tally.to_json()


def _files(record: Mapping[str, Any], plan: Mapping[str, Any]) -> list[Part]:
    """Returns a record's files. A part gets its final name only if it may have been moved there."""
    if "partial" in record:
        name = f"{WORK_FOLDER}/{record['partial']}"
        name = name if STAGED.fullmatch(name) else f"{WORK_FOLDER}/{posixpath.basename(name)}"
        return [Part(name, "", record["bytes"])]
    file = posixpath.basename(plan["parts"][record["partitions"][0]])
    if not is_staged(plan):
        return [Part("", "", record["bytes"], file)]
    parts = [
        Part(draft, folder, size, "", *map(int, piece))
        for draft, folder, size, *piece in record["drafts"]
    ]
    if not all(STAGED.fullmatch(p.draft) and PART.fullmatch(p.folder + file) for p in parts):
        raise ValueError("a record names a file that is not ours")
    return [part.of_table(file) for part in parts] if plan.get("is_published") else parts

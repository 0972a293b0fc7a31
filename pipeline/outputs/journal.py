"""The `_resume` folder of an unfinished output. docs/operations.md describes its format."""

from __future__ import annotations

import base64
import functools
import json
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.outputs.place import WORK_FOLDER, Place

# The versions of its format. In the first, a part gets its name as soon as it is recorded. In the
# second, parts stay staged until the last is written. A run saves the lowest that serves it.
DIRECT_FORMAT, STAGED_FORMAT = 1, 2
STAGED = re.compile(rf"{WORK_FOLDER}/drafts-[0-9a-f]{{32}}/[0-9a-f]{{32}}\.tmp")

_PLAN, _RECORDS = f"{WORK_FOLDER}/plan.json", f"{WORK_FOLDER}/done.jsonl"
_DATA = re.compile(rf"{WORK_FOLDER}/(drafts-.*|[^/]*\.partial|\.[^/]*\.tmp)")


class Journal:
    """The plan of an unfinished output, and a line for each piece of work that is stored."""

    def __init__(self, place: Place) -> None:
        self.place = place

    def plan(self) -> dict[str, Any] | None:
        if (text := self.place.read(_PLAN)) is None:
            return None
        try:
            plan: dict[str, Any] = json.loads(text)
            version = plan["format_version"]
        except (KeyError, TypeError, ValueError):
            raise self.refusal("it is damaged") from None
        if version not in (DIRECT_FORMAT, STAGED_FORMAT):
            raise self.refusal(f"it has format {version}, from a later release of Tailrace")
        return plan

    def refusal(self, cause: str) -> UsageError:
        return UsageError(
            f"cannot resume from {self.place}/{WORK_FOLDER}: {cause}; start anew with --overwrite"
        )

    def has_records(self) -> bool:
        return bool(self.place.sizes([_PLAN]) and self._lines())

    def records(self) -> list[dict[str, Any]]:
        """Returns the records. A line that a crash cut short is ignored, so its work is redone."""
        found = []
        for line in self._lines():
            try:
                found.append(json.loads(line))
            except ValueError:
                continue
        return found

    def save(self, plan: Mapping[str, Any]) -> None:
        self.place.put(_PLAN, json.dumps(plan).encode())

    def append(self, records: Sequence[Mapping[str, Any]]) -> None:
        # The first line break ends any line that was cut short.
        text = "\n" + "".join(json.dumps(record) + "\n" for record in records)
        self.place.append(_RECORDS, text.encode())

    def forget_records(self) -> None:
        """Removes the records before a new plan is saved, so they cannot be taken for its own."""
        if names := [name for name in self.place.work_files() if name.startswith(_RECORDS)]:
            self.place.remove(names)
            self.place.remove_folders([_RECORDS])
            self.place.flush(names)

    def clear(self, keeping: Collection[str] | None = None) -> None:
        """Empties `_resume` but for the lock or, given `keeping`, removes only other data files."""
        place, kept = self.place, set(keeping or ())
        if keeping is None:
            place.remove([_PLAN])
        names = place.work_files()
        unwanted = [name for name in names if _DATA.fullmatch(name) and name not in kept]
        place.remove([*unwanted, *(n for n in names if keeping is None and n.startswith(_RECORDS))])
        used = {*map(posixpath.dirname, kept), *[_RECORDS] * (keeping is not None)}
        folders = (f for f in place.work_folders() if _DATA.fullmatch(f) or f == _RECORDS)
        # A task of a failed run may still be writing to one.
        place.remove_folders([folder for folder in folders if folder not in used], with_files=True)

    def _lines(self) -> list[bytes]:
        return [line for line in self.place.appended(_RECORDS).split(b"\n")[:-1] if line]


def is_staged(plan: Mapping[str, Any] | None) -> bool:
    return plan is not None and plan["format_version"] == STAGED_FORMAT


def schema_text(schema: pa.Schema) -> str:
    """Encodes a schema as the journal and the report store it."""
    return base64.b64encode(schema.serialize().to_pybytes()).decode()


@functools.lru_cache(16)
def stored_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))

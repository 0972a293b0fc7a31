"""The `_resume` folder of an unfinished output. docs/operations.md describes its format."""

from __future__ import annotations

import base64
import functools
import json
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.outputs.durable import atomically

FOLDER_NAME = "_resume"
FORMAT_VERSION = 1


class Journal:
    """The plan of an unfinished output, and a line for each piece of work that is on disk."""

    def __init__(self, output: Path) -> None:
        self.folder = output / FOLDER_NAME
        self.lock = self.folder / "lock"
        self._plan, self._records = self.folder / "plan.json", self.folder / "done.jsonl"

    def plan(self) -> dict[str, Any] | None:
        try:
            plan: dict[str, Any] = json.loads(self._plan.read_bytes())
            version = plan["format_version"]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (KeyError, TypeError, ValueError):
            raise self.refusal("it is damaged") from None
        if version != FORMAT_VERSION:
            raise self.refusal(f"it has format {version}, from a later release of Tailrace")
        return plan

    def refusal(self, cause: str) -> UsageError:
        return UsageError(f"cannot resume from {self.folder}: {cause}; start anew with --overwrite")

    def has_records(self) -> bool:
        return self._plan.exists() and self._records.exists() and bool(self._lines())

    def records(self) -> list[dict[str, Any]]:
        """A line that a crash cut short stands for work that has to be done again."""
        found = []
        for line in self._lines() if self._records.exists() else ():
            try:
                found.append(json.loads(line))
            except ValueError:
                continue
        return found

    def begin(self, plan: Mapping[str, Any]) -> None:
        with atomically(self._plan) as draft:
            draft.write_text(json.dumps({"format_version": FORMAT_VERSION, **plan}), "utf-8")

    def append(self, records: Sequence[Mapping[str, Any]]) -> None:
        # The first line break ends any line that was cut short.
        with self._records.open("a", encoding="utf-8") as file:
            file.write("\n" + "".join(json.dumps(record) + "\n" for record in records))
            file.flush()
            os.fsync(file.fileno())

    def clear(self, keeping: Collection[Path] | None = None) -> None:
        """Removes everything of ours but the lock; or, with `keeping`, only other data files."""
        if keeping is None:
            self._plan.unlink(missing_ok=True)
            self._records.unlink(missing_ok=True)
        for path in self.folder.glob("drafts-*"):
            shutil.rmtree(path, ignore_errors=True)
        for path in {*self.folder.glob("*.partial"), *self.folder.glob(".*.tmp")}:
            if path not in (keeping or ()):
                path.unlink()

    def _lines(self) -> list[bytes]:
        return [line for line in self._records.read_bytes().split(b"\n")[:-1] if line]


def schema_text(schema: pa.Schema) -> str:
    """A schema as the journal and the report store it."""
    return base64.b64encode(schema.serialize().to_pybytes()).decode()


@functools.lru_cache(16)
def stored_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))

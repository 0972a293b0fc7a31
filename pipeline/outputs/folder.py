"""The output folder: parts in input order, and a report that marks it complete."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailrace.kernels.columns.conform import empty_table
from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.formats.choice import format_named
from tailrace.kernels.formats.format import Format
from tailrace.kernels.storage.urls import is_url, local_path, storage_errors, without_secrets
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.source import Source
from tailrace.pipeline.job import config
from tailrace.pipeline.outputs.journal import stored_schema
from tailrace.pipeline.outputs.local_place import LocalPlace
from tailrace.pipeline.outputs.place import Place

if TYPE_CHECKING:
    from tailrace.pipeline.outputs.key_folders import KeyFolders

REPORT_NAME = "_report.json"
_FILE = r"part-(?P<number>[0-9]{5,})(_[0-9]{5,})?\.(parquet|vortex|csv)"
PART = re.compile(rf"([^/=]+=[^/]*/)*{_FILE}")
# Release 0.1 kept its drafts beside the parts.
DRAFT = re.compile(rf"\.({_FILE}|{re.escape(REPORT_NAME)})\.[0-9a-f]{{32}}\.tmp")


@dataclass(frozen=True)
class OutputFolder:
    """The place and the format of an output, and the names of the files in it."""

    place: Place
    suffix: str
    escapes_formulas: bool = True
    compression: str = "snappy"
    keys: KeyFolders | None = None

    @classmethod
    def of(cls, settings: config.Output, folder: Path) -> OutputFolder:
        """Builds the output from a job's settings. A relative path starts from `folder`.

        The imports are late so that a job loads only what it uses.
        """
        place: Place
        if is_url(path := local_path(settings.path)):
            from tailrace.pipeline.outputs.remote_place import RemotePlace

            place = RemotePlace(path, settings.storage_options)
        else:
            place = LocalPlace(folder / os.path.expanduser(path))
        keys = None
        if settings.partition_by:
            from tailrace.pipeline.outputs.key_folders import KeyFolders

            keys = KeyFolders(settings.partition_by)
        return cls(place, settings.format, settings.escape_formulas, settings.compression, keys)

    @property
    def format(self) -> Format:
        return format_named(self.suffix, self.escapes_formulas, self.compression)

    def stored(self, schema: pa.Schema) -> pa.Schema:
        """Returns the columns of a result that its parts hold, which leaves out any keys."""
        return self.keys.stored(schema) if self.keys else schema

    def part_names(self, count: int, after: Mapping[str, Any] | None = None) -> list[str]:
        """Returns names for `count` parts, numbered on from those of the report `after`."""
        found = map(PART.fullmatch, after["parts"] if after else ())
        numbers = [match["number"] for match in found if match]
        first = max(map(int, numbers), default=-1) + 1
        digits = max(5, len(str(first + count - 1)), *map(len, numbers))
        return [f"part-{first + index:0{digits}}.{self.suffix}" for index in range(count)]

    def names(self) -> list[str]:
        """Lists the output's files, in every folder where a part could be."""
        return self.place.names(in_key_folders=bool(self.keys))

    def report(self) -> dict[str, Any] | None:
        """Returns the output's report, or None if there is none that Tailrace wrote."""
        try:
            found = json.loads(self.place.read(REPORT_NAME) or b"")
        except ValueError:
            return None
        return found if isinstance(found, dict) and "tailrace_version" in found else None

    def require_apart(self, source: Source) -> None:
        """Refuses an output that is a file, or whose parts the job's paths would lead to."""
        if self.place.is_file():
            raise UsageError(
                f"output.path: {self.place} is a file; the output is a folder of parts"
            )
        if not isinstance(source, FileSource):
            return
        # A folder with Vortex files stands for those alone, so other parts in it do no harm.
        is_harmless = self.suffix != "vortex" and all(p.endswith(".vortex") for p in source.paths)
        folders = "".join(f"{key}=0/" for key in (self.keys.keys if self.keys else ()))
        part = self._identities([folders + self.part_names(1)[0]])[0]
        levels = part.split("/")
        reached = ["/".join(levels[:count]) or "/" for count in range(len(levels), 0, -1)]
        reached = reached[:1] if is_harmless else reached
        for pattern in (
            *(folder for folder in map(str, source.folders) if folder in reached),
            *(g for g in source.globs if _matches(g, reached)),
            *(u for u in source.urls if is_url(part) and _matches(_identity(u), reached)),
        ):
            raise UsageError(
                f"output.path: it is inside the input {without_secrets(pattern)}, "
                "so the next run would read it"
            )

    def require_no_input(self, names: Sequence[str], source: Source) -> None:
        """Refuses to replace those files if the job reads one of them."""
        replaced = set(self._identities(names))
        inputs = source.paths if replaced and isinstance(source, FileSource) else ()
        if both := replaced.intersection(map(_identity, inputs)):
            raise UsageError(f"output.path: the output would replace its own input, {min(both)}")

    def read_parts(self, report: Mapping[str, Any]) -> list[pa.Table]:
        """Reads back what the run of `report` wrote, restoring types that the format lacks."""
        with storage_errors(f"{self.place}/{REPORT_NAME}"):
            if (text := self.place.read(REPORT_NAME)) is None:
                raise FileNotFoundError
            if json.loads(text) != report:
                raise FileError(f"{self.place} now holds the output of another run")
        schema = stored_schema(report["fingerprint"]["schema"])
        parts, stored = [], self.stored(schema)
        empty = {partition["part"] for partition in report["partitions"] if partition["rows"] == 0}
        for name in [name for name in report["parts"] if name not in empty]:
            with storage_errors(f"{self.place}/{name}"), self.place.local_copy(name) as path:
                table = self.format.read(path, stored)
            parts.append(self.keys.restored(name, table, schema) if self.keys else table)
        return parts or [empty_table(None, schema).to_arrow()]

    def _identities(self, names: Sequence[str]) -> list[str]:
        sources = map(self.place.source, names)
        return [_identity(str(s) if isinstance(s, Path) else s.path) for s in sources]


def report_bytes(report: Mapping[str, Any]) -> bytes:
    return (json.dumps(report, indent=2) + "\n").encode()


def _identity(address: str) -> str:
    """Returns one spelling for all ways to name a file, as far as that needs no request."""
    if not is_url(address):
        return os.path.realpath(address)
    from fsspec import get_filesystem_class

    protocol, _, path = without_secrets(address).partition("://")
    known = get_filesystem_class(protocol.rpartition("::")[2]).protocol  # such as s3 and s3a
    path = re.sub(r"^[^/]*@", "", path).strip("/")
    return f"{known if isinstance(known, str) else known[0]}://{path}"


def _matches(glob: str, paths: Sequence[str]) -> bool:
    from fsspec.utils import glob_translate  # most runs need nothing of fsspec

    return any(re.match(glob_translate(glob), path) for path in paths)

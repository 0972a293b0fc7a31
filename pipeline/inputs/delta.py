"""A Delta table's live files, their partition values and its schema, from `deltalake`."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.conform import empty_table, plain_schema
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.urls import is_url, local_path, storage_errors, without_secrets
from tailrace.pipeline.inputs.file import FOR_JOBS, Decoding, InputFile, Survey
from tailrace.pipeline.inputs.parallel import in_parallel
from tailrace.pipeline.inputs.partitions import Extent
from tailrace.pipeline.inputs.stores import Store

# These are the reader features that a table may require. Those of the second set are refused only
# if the table really uses them.
_HONOURED = {
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
_HARMLESS_IF_UNUSED = {"columnMapping", "deletionVectors", "variantType"}
_NEWEST_PROTOCOL = 3
_LOG_FILE = re.compile(r"([0-9]{20})\.(json|checkpoint\..*)")


class Snapshot(NamedTuple):
    """The newest version of a table."""

    schema: pa.Schema  # it includes the partition columns
    files: dict[str, dict[str, pa.Array]]  # each live file's partition values, by its address


def read_snapshot(store: Store, folder: str) -> Snapshot:
    where = without_secrets(store.address(folder))
    try:
        import deltalake
    except ImportError:
        raise UsageError(
            f"input.path: {where} is a Delta table; reading one needs the `delta` extra "
            "(pip install 'tailrace[delta]')"
        ) from None
    with _local_log(store, folder) as place, storage_errors(f"the Delta table {where}"):
        table = _opened(deltalake, place, where)
        schema = plain_schema(pa.schema(table.schema().to_arrow()))
        if feature := _unhonoured(table, schema):
            raise UsageError(
                f"input.path: the Delta table {where} uses {feature}, which Tailrace cannot "
                "honour; write a copy without that, or export its rows as Parquet"
            )
        actions = pa.table(table.get_add_actions(flatten=False))
        keys = table.metadata().partition_columns if len(actions) else []
        partitions = actions["partition"].combine_chunks() if keys else None
        values = {
            key: partitions.field(key).cast(schema.field(key).type) for key in keys if partitions
        }
    addresses = (_address(store, folder, path) for path in actions["path"].to_pylist())
    files = {a: {key: v.take([k]) for key, v in values.items()} for k, a in enumerate(addresses)}
    return Snapshot(schema, files)


def _opened(deltalake: Any, place: str, where: str) -> Any:
    try:
        return deltalake.DeltaTable(place)
    except BaseException as error:  # a Rust panic is no Exception, and kills a Pool's worker
        if "Forked process" not in str(error):
            raise
    # Raised out here, the error does not hold the panic, and so can be pickled for the parent.
    raise UsageError(
        f"input.path: {where} is a Delta table, and deltalake cannot work in a fork of a process "
        'that has used it. Scan the table before the fork, or use the "spawn" method'
    )


def _unhonoured(table: Any, schema: pa.Schema) -> str | None:
    protocol = table.protocol()
    features = set(protocol.reader_features or ())
    if protocol.min_reader_version > _NEWEST_PROTOCOL:
        return f"version {protocol.min_reader_version} of the reader protocol"
    if unknown := features - _HONOURED - _HARMLESS_IF_UNUSED:
        return f"the feature {min(unknown)}"
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        return "column mapping"
    if "variantType" in features and '"type":"variant"' in table.schema().to_json():
        return "a column of variants"
    if any(schema.field(key).type == pa.binary() for key in table.metadata().partition_columns):
        return "a binary partition column"  # the library gives its values still escaped
    if "deletionVectors" in features:
        try:
            has_vectors = any(batch.num_rows for batch in table.deletion_vectors())
        except Exception:  # it looks for their files, which a copy of the log lacks
            has_vectors = True
        if has_vectors:
            return "deletion vectors"
    return None


def _address(store: Store, folder: str, stated: str) -> str:
    """Turns a URI of the log into a path or URL. It is relative, unless this is a shallow clone."""
    if is_url(stated):
        return local_path(unquote(stated))
    path = unquote(stated).removeprefix("file:")
    return path if path.startswith("/") else store.address(f"{folder}/{path}")


@contextlib.contextmanager
def _local_log(store: Store, folder: str) -> Iterator[str]:
    """Gives a local folder with the table's log, copying a remote log through fsspec.

    That way, one set of storage options serves all files. A local log with a percent sign in its
    path is copied too, since the library would take that for an escape.
    """
    if not is_url(store.address(folder)) and "%" not in store.resolved(folder):
        yield folder
        return
    log = f"{folder}/_delta_log"
    versions = {n: int(m[1]) for n in store.names_in(log) if (m := _LOG_FILE.fullmatch(n))}
    # The newest checkpoint may be half written, so this goes back to the one before it.
    checkpoints = sorted({number for name, number in versions.items() if "checkpoint" in name})
    oldest = checkpoints[-2] if len(checkpoints) > 1 else 0
    names = [name for name, number in versions.items() if number >= oldest]
    names += [
        f"_sidecars/{name}"
        for name in store.names_in(f"{log}/_sidecars")
        if name.endswith(".parquet")
    ]

    def copy(name: str) -> None:
        location = Location(store.address(f"{log}/{name}"), store.options)
        with location.open() as source, Path(place, "_delta_log", name).open("wb") as target:
            shutil.copyfileobj(source, target, 16 << 20)

    with tempfile.TemporaryDirectory(prefix="tailrace-delta-") as place:
        Path(place, "_delta_log/_sidecars").mkdir(parents=True)
        in_parallel(copy, names)
        yield place


class NoFiles(InputFile):
    """Stands for a Delta table that has no live file, so that it still gives its schema."""

    def __init__(self, location: Location, schema: pa.Schema) -> None:
        self.location, self.schema, self.num_rows = location, schema, 0

    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        nowhere = np.empty(0, np.int64)
        return Survey(self, [], Extent(0, 0, nowhere, nowhere), 0)

    def load(
        self,
        device: Device | None,
        schema: pa.Schema,
        ranges: Sequence[range],
        how: Decoding = FOR_JOBS,
    ) -> Table:
        return empty_table(device, schema)

    def stream(self, schema: pa.Schema, rows: range) -> Iterator[pa.Table]:
        return iter(())

"""Delta tables, written by `deltalake` and judged by DuckDB's reading of that library's rows."""

import datetime
import json
import sys
from decimal import Decimal

import fsspec
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from support.files import converted, saved
from support.sql import duck

import tailrace

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def overwritten(tmp_path):
    write_deltalake(tmp_path / "table", pa.table({"x": [10, 20, 30]}))
    write_deltalake(tmp_path / "table", pa.table({"x": [10, 25, 30]}), mode="overwrite")
    return tmp_path / "table"


def commit(folder, *actions):
    """Adds a version by hand, for what the library does not write."""
    version = len(list(folder.glob("_delta_log/*.json")))
    lines = "".join(json.dumps(action) + "\n" for action in actions)
    (folder / f"_delta_log/{version:020}.json").write_text(lines)


def last_action(folder, kind):
    logs = sorted(folder.glob("_delta_log/*.json"))
    actions = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    return [action[kind] for action in actions if kind in action][-1]


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def test_only_live_files_count(scan_here, overwritten, tmp_path):
    for path in (overwritten, tmp_path, overwritten / "*.parquet", overwritten / "**"):
        found = scan_here(path).aggregate(count="count(*)", sum="sum(x)").to_arrow()
        assert found.to_pylist() == [{"count": 3, "sum": 65}], path
    assert converted(overwritten, tmp_path)["x"].to_pylist() == [10, 25, 30]


def test_a_table_with_a_history(scan_here, tmp_path):
    keys = {
        "zip": ["007", "a b/c%20", None, "NULL"],
        "day": [datetime.date(2024, 2, 29), None] * 2,
        "flag": [True, True, False, None],
        "at": [datetime.datetime(2024, 1, 2, 3, 4, 5, 6, datetime.UTC)] * 4,
        "rate": [Decimal("1.50")] * 4,
    }
    first = pa.table({"n": [0, 1, 2, 3], **keys, "deep": [{"a": 1}] * 4})
    write_deltalake(tmp_path, first, partition_by=list(keys))
    later = pa.table(
        {"n": [4, 5, 6, 7], **keys, "deep": [{"a": 1, "b": "x"}] * 4, "new": [0.5] * 4}
    )
    write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    DeltaTable(tmp_path).delete("n = 4")
    DeltaTable(tmp_path).create_checkpoint()
    DeltaTable(tmp_path).update({"n": "n + 10"}, predicate="n = 1")
    DeltaTable(tmp_path).optimize.compact()
    saved(first.select(["n"]), tmp_path / "never-committed.parquet")
    live = pa.table(DeltaTable(tmp_path).scan())
    for condition in ("true", "zip = '007'", "day is null and not flag", "new > 0", "new is null"):
        found = scan_here(tmp_path, filter=condition).to_arrow().sort_by("n")
        assert found.to_pylist() == duck(f"from t where {condition} order by n", t=live).to_pylist()
    assert found.select(keys).schema.types == first.select(keys).schema.types
    assert scan_here(tmp_path / "zip=007").to_arrow()["n"].to_pylist() == [0]


def test_a_table_without_rows_keeps_its_columns(scan_here, overwritten, tmp_path):
    DeltaTable(overwritten).delete()
    assert scan_here(overwritten).to_arrow().to_pydict() == {"x": []}
    assert scan_here(overwritten).write(tmp_path / "out").to_arrow().to_pydict() == {"x": []}
    assert converted(overwritten, tmp_path).to_pydict() == {"x": []}


def test_a_table_behind_a_url(scan_on_cpu, overwritten, tmp_path):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(overwritten), url, recursive=True)
    assert scan_on_cpu(url).to_arrow()["x"].to_pylist() == [10, 25, 30]


def test_a_new_version_is_not_resumed_from_the_old(scan_on_cpu, overwritten, tmp_path):
    scan_on_cpu(overwritten).write(tmp_path / "out")
    write_deltalake(overwritten, pa.table({"x": [1]}), mode="append")
    with pytest.raises(tailrace.TailraceError, match="cannot resume"):
        scan_on_cpu(overwritten).write(tmp_path / "out", resume=True)


def test_deletion_vectors_are_refused_once_a_file_has_one(scan_on_cpu, overwritten):
    commit(overwritten, protocol("deletionVectors"))
    assert scan_on_cpu(overwritten).to_arrow()["x"].to_pylist() == [10, 25, 30]
    added = last_action(overwritten, "add")
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    vector |= {"sizeInBytes": 34, "cardinality": 1}
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(overwritten, {"remove": removed}, {"add": added | {"deletionVector": vector}})
    with pytest.raises(tailrace.TailraceError, match="table uses deletion vectors"):
        scan_on_cpu(overwritten)


def test_column_mapping_is_refused(scan_on_cpu, overwritten):
    described = last_action(overwritten, "metaData")
    schema = json.loads(described["schemaString"])
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "x"}
    schema["fields"][0] |= {"name": "renamed", "metadata": mapping}
    settings = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1"}
    described |= {"schemaString": json.dumps(schema), "configuration": settings}
    commit(overwritten, protocol("columnMapping"), {"metaData": described})
    with pytest.raises(tailrace.TailraceError, match="table uses column mapping"):
        scan_on_cpu(overwritten)


def test_an_unknown_feature_is_refused(scan_on_cpu, overwritten):
    commit(overwritten, protocol("rowsInTheCloud"))
    with pytest.raises(tailrace.TailraceError, match=r"Delta table .*rowsInTheCloud"):
        scan_on_cpu(overwritten)


def test_a_damaged_log_a_lost_file_and_a_missing_extra_are_named(
    scan_on_cpu, overwritten, monkeypatch
):
    lost = last_action(overwritten, "add")["path"]
    (overwritten / lost).unlink()
    with pytest.raises(tailrace.TailraceError, match=f"{lost}: No such file"):
        scan_on_cpu(overwritten)
    (overwritten / f"_delta_log/{2:020}.json").write_text('{"add": ')
    with pytest.raises(tailrace.TailraceError, match=f"the Delta table {overwritten}: "):
        scan_on_cpu(overwritten)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(tailrace.TailraceError, match="needs the `delta` extra"):
        scan_on_cpu(overwritten)


@pytest.mark.parametrize("name", ["region=eu", "at=10%3A00", "a%20b c"])
def test_a_table_in_a_folder_of_any_name(scan_on_cpu, tmp_path, name):
    write_deltalake(tmp_path / "new", pa.table({"x": [10, 20, 30]}))
    write_deltalake(tmp_path / "new", pa.table({"x": [10, 25, 30]}), mode="overwrite")
    table = (tmp_path / "new").rename(tmp_path / name)
    for path in (table, table / "*.parquet", tmp_path / "*/*.parquet"):
        assert scan_on_cpu(path).to_arrow()["x"].to_pylist() == [10, 25, 30], path


def test_a_link_does_not_hide_the_log(scan_on_cpu, tmp_path):
    for x, mode in ((1, "error"), (2, "overwrite")):
        rows = pa.table({"x": [x], "k": [1]})
        write_deltalake(tmp_path / "table", rows, partition_by="k", mode=mode)
    (tmp_path / "whole").symlink_to(tmp_path / "table")
    (tmp_path / "part").symlink_to(tmp_path / "table/k=1")
    assert scan_on_cpu(tmp_path / "whole/k=1").to_arrow()["x"].to_pylist() == [2]
    for path in ("part", "part/*.parquet"):
        with pytest.raises(tailrace.TailraceError, match=r"link into the Delta table.*k=1 instead"):
            scan_on_cpu(tmp_path / path)


def test_a_binary_partition_column_is_refused(scan_on_cpu, tmp_path):
    write_deltalake(tmp_path, pa.table({"x": [1], "k": [b"ab"]}), partition_by="k")
    with pytest.raises(tailrace.TailraceError, match="uses a binary partition column"):
        scan_on_cpu(tmp_path)

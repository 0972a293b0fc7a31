"""`tailrace.read` takes what `scan` does, and gives the same table."""

import datetime
import os
import subprocess
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same
from support.files import FAULTS, WRITERS, saved

import tailrace

pytestmark = pytest.mark.filterwarnings("error")

N = np.arange(1000)
TABLE = pa.table(
    {"n": N, "x": pa.array(N / 4 + 0.125, mask=N % 7 == 0), "s": [f"word {k % 5}" for k in N]}
)


@pytest.mark.parametrize("suffix", WRITERS)
def test_columns_rows_and_filter_in_every_format(backend, tmp_path, suffix):
    path = saved(TABLE, tmp_path / f"t.{suffix}")
    assert_same(tailrace.read(path, backend=backend), TABLE)
    found = tailrace.read(path, ["s", "x"], "n > 400", slice(250, -300), backend)
    assert found.backend == backend
    assert_same(found, TABLE[401:700].select(["s", "x"]))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_no_rows_and_no_columns(backend, tmp_path, suffix):
    path = saved(TABLE, tmp_path / f"t.{suffix}")
    for arguments in ({"rows": slice(5, 5)}, {"filter": "n < 0"}, {"filter": "1 = 2"}):
        assert_same(tailrace.read(path, backend=backend, **arguments), TABLE[:0])
    assert len(tailrace.read(path, [], rows=slice(10, 30), backend=backend)) == 20
    assert len(tailrace.read(path, [], "n < 9", backend=backend)) == 9


def test_a_folder_a_glob_and_a_list_are_one_table(backend, tmp_path):
    names = "k=0/a.parquet", "k=0/b.arrow", "k=1/a.parquet", "k=2/a.parquet"
    paths = [saved(TABLE[250 * k :][:250], tmp_path / name) for k, name in enumerate(names)]
    whole = TABLE.append_column("k", [np.repeat([0, 0, 1, 2], 250)])
    for given in (tmp_path, tmp_path / "*/*", paths):
        assert_same(tailrace.read(given, backend=backend), whole)
    found = tailrace.read(tmp_path, filter="k <> 1", rows=slice(100, 900), backend=backend)
    assert_same(found, whole[100:900].filter(pc.field("k") != 1))
    skipped = pq.read_metadata(paths[2]).row_group(0)
    assert found.report.bytes_skipped == sum(
        skipped.column(k).total_compressed_size for k in range(3)
    )


def test_a_jobs_input_keys_apply(tmp_path):
    (tmp_path / "t.dat").write_text("zip|n\n007|1\n")
    options = {"format": "csv", "csv": {"delimiter": "|"}, "backend": "cpu"}
    with pytest.warns(UserWarning, match="'zip'") as caught:
        tailrace.read(tmp_path / "t.dat", **options)
    assert caught[0].filename == __file__
    options["csv"]["types"] = {"zip": "varchar"}
    found = tailrace.read(tmp_path / "t.dat", **options)
    assert found.to_arrow().to_pylist() == [{"zip": "007", "n": 1}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["m"]}, r"t\.parquet has no column 'm'"),
        ({"columns": "n"}, "a list of distinct names"),
        ({"filter": "m > 1"}, r"t\.parquet: filter: .*no column 'm'"),
        ({"rows": 5}, "must be a slice"),
        ({"fromat": "csv"}, "did you mean format"),
        ({"partition_rows": 5}, "partition_rows is for scan"),
        ({"path": "absent.parquet"}, r"absent\.parquet: No such file"),
        ({"path": "absent*.parquet"}, "there is no Vortex, Parquet"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, arguments, message):
    path = saved(TABLE, tmp_path / "t.parquet")
    with pytest.raises(tailrace.TailraceError, match=message):
        tailrace.read(**{"path": path, "backend": "cpu"} | arguments)


def test_int96_has_the_unit_of_the_whole_file(backend):
    path = FAULTS / "int96.parquet"
    first = tailrace.read(path, rows=slice(1), backend=backend).to_arrow()
    assert first.schema.types == [pa.timestamp("us")]
    assert first["t"].to_pylist() == [datetime.datetime(2021, 6, 9)]
    far = tailrace.read(path, filter="t > '9000-01-01'", backend=backend).to_arrow()
    assert far["t"].to_pylist() == [datetime.datetime(9999, 12, 31)]


@pytest.mark.parametrize("folder", ["plain", "k=1"])
def test_dictionaries_stay_where_parquet_has_them(backend, tmp_path, folder):
    table, path = TABLE.append_column("t", TABLE["s"]), tmp_path / folder / "t.parquet"
    path.parent.mkdir()
    pq.write_table(table, path, 300, use_dictionary=["n", "s"])
    found = tailrace.read(path, filter="s <> 'word 1'", backend=backend, dictionaries=True)
    assert found.schema.types[2:4] == [pa.dictionary(pa.int32(), pa.string()), pa.string()]
    expected = table.filter(pc.field("s") != "word 1")
    assert found.to_arrow().select(table.column_names).to_pylist() == expected.to_pylist()


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz"])
def test_nothing_stays_open(tmp_path, suffix):
    path = saved(TABLE, tmp_path / f"t.{suffix}")
    tailrace.read(path, rows=slice(10), backend="cpu")
    links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    assert str(path) not in map(os.path.realpath, links)


def test_one_vortex_file_needs_none_of_a_jobs_modules(tmp_path):
    path = saved(TABLE, tmp_path / "t.vortex").rename(tmp_path / "unnamed")
    script = (
        f"import sys, tailrace; tailrace.read({str(path)!r}, backend='cpu'); print(*sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    loaded = set(result.stdout.split())
    assert "tailrace.kernels.vortex.read" in loaded, result.stderr
    assert not loaded & {"pydantic", "sqlglot", "tailrace.kernels.parquet", "tailrace.pipeline.job"}


def test_a_url_is_a_file_if_one_has_that_name_and_else_a_folder_or_a_glob(write):
    data, store = write({"n": [1]}).read_bytes(), fsspec.filesystem("memory")
    names = "k=1/plain", "a*.vortex", "a1.vortex", "a2.vortex", "out.vortex/part.vortex"
    store.pipe({f"/named/{name}": data for name in names})
    for name, rows in ("k=1/plain", 1), ("a*.vortex", 1), ("a[12].vortex", 2), ("out.vortex", 1):
        found = tailrace.read(f"memory://named/{name}", backend="cpu")
        assert found.to_arrow().to_pydict() == {"n": [1] * rows}
    store.rm("/named", recursive=True)

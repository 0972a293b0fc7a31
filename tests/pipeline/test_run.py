import functools
import gc
import json
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import handmade as hm
from support import model
from support.compare import assert_same
from support.pco_streams import with_later_pco

import tailrace
from tailrace.pipeline.cli.example_data import biobank_rows, subject_cells


def job(path, backend, **sections):
    return {
        "input": {"path": path, "partition_rows": 700},
        "cluster": {"backend": backend},
    } | sections


def test_parts_are_written_in_input_order_with_a_report(write, tmp_path, client, backend):
    cells = subject_cells(150)
    write(cells[:1000], "in/cells-9.vortex")
    write(cells[:0], "in/cells-10.vortex")
    write(cells[1000:].select(cells.column_names[::-1]), "in/cells-11.vortex")
    steps = [{"moments": {"max_degree": 2}}, {"select": ["subject", "m2", "status"]}]
    out = tmp_path / "out"
    result = tailrace.run(job(tmp_path / "in", backend, steps=steps, output={"path": out}), client)

    direct = tailrace.moments(cells, 2, backend=backend).to_host()
    expected = pa.table(
        {"subject": cells["subject"], "m2": direct.values[:, 2], "status": direct.status}
    )
    assert_same(result.to_arrow(), expected)
    assert_same(pq.read_table(out), expected)
    parts = [f"part-0000{k}.parquet" for k in range(5)]
    assert sorted(path.name for path in out.iterdir()) == ["_report.json", *parts]
    report = json.loads((out / "_report.json").read_text())
    assert report == result.report
    assert (report["format_version"], report["backend"], report["rows"]) == (1, backend, 3000)
    assert [partition["part"] for partition in report["partitions"]] == parts


def test_steps_give_the_bits_of_the_functions(write, client, backend):
    rows, cells, warp = biobank_rows(1500), subject_cells(75), model.smooth_spline(0)
    path = write({**cells.to_pydict(), "index": rows["q"], "b": rows["b"]})
    steps = [{"calibrate": {"q": "index", "score_warp": warp}}]
    found = tailrace.run(job(path, backend, steps=steps), client).to_arrow()
    direct = tailrace.calibrate(rows["q"], rows["b"], warp, backend=backend).to_host()
    for name in ("intercept", "da_dq", "da_db", "status"):
        np.testing.assert_array_equal(found[name], getattr(direct, name))
    found = tailrace.run(job(path, backend, steps=[{"moments": {"value": True}}]), client)
    direct = tailrace.moments(cells, backend=backend, value=True).to_host()
    np.testing.assert_array_equal(found.to_arrow()["value"], direct.value)


def test_an_earlier_output_is_replaced_only_on_request(write, tmp_path, cluster_clients):
    client, out = cluster_clients(False), tmp_path / "out"
    first = tailrace.run(job(write({"x": np.arange(2000)}), "cpu", output={"path": out}), client)
    (out / "notes.txt").write_text("mine")
    smaller = job(write({"x": [1, 2]}), "cpu", output={"path": out})
    with pytest.raises(tailrace.TailraceError, match="--overwrite"):
        tailrace.run(smaller, client)
    assert pq.read_table(out / "part-00002.parquet").num_rows == 600
    assert tailrace.run(smaller, client, overwrite=True).to_arrow()["x"].to_pylist() == [1, 2]
    with pytest.raises(tailrace.TailraceError, match="another run"):
        first.to_arrow()
    assert {path.name for path in out.iterdir()} == {
        "_report.json",
        "part-00000.parquet",
        "notes.txt",
    }


def test_results_stay_on_the_workers_until_asked_for(write, client, backend):
    gc.collect()  # what earlier tests' errors still hold

    def held_types(dask_worker):
        return {type(value).__name__ for value in dask_worker.data.values()}

    columns = {"x": np.arange(3000), "text": [str(k) for k in range(3000)]}
    result = tailrace.run(job(write(columns), backend), client)
    assert "Kept" in set().union(*client.run(held_types).values())
    assert_same(result.to_arrow(), pa.table(columns))
    del result
    deadline = time.monotonic() + 60
    while any(client.run(held_types).values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.run(held_types).values())


def test_types_that_parquet_stores_differently_come_back(write, tmp_path, client, backend):
    required = functools.partial(pa.field, nullable=False)
    vector = pa.list_(required("item", pa.int32()), 2)
    holder = pa.struct([required("v", vector)])
    columns = {
        "vector": pa.array([[1, 2], None, [3, 4]], vector),
        "inside": pa.array([{"v": [1, 2]}, None, {"v": [3, 4]}], holder),
        "no_items": pa.array([[], None, []], pa.list_(pa.int32(), 0)),
        "seconds": pa.array([1, None, 3], pa.timestamp("s")),
        "map": pa.array([[("k", 1.5)], None, []], pa.map_(pa.string(), pa.float32())),
        "uuid": pa.array([bytes(16), None, b"x" * 16], pa.uuid()),
    }
    result = tailrace.run(job(write(columns), backend, output={"path": tmp_path / "o"}), client)
    for table in (result.to_arrow(), pq.read_table(tmp_path / "o")):
        assert table.to_pydict() == pa.table(columns).to_pydict()
    assert result.to_arrow()["seconds"].type == pa.timestamp("s")


def test_a_type_that_parquet_lacks_is_refused_before_anything_is_removed(write, tmp_path):
    earlier = tmp_path / "part-00000.parquet"
    earlier.touch()
    path = write({"hundreds": pa.array([100], pa.decimal128(10, -2))})
    with pytest.raises(tailrace.TailraceError, match="Parquet cannot hold column 'hundreds'"):
        tailrace.run(job(path, "cpu", output={"path": tmp_path}), overwrite=True)
    assert earlier.exists()


def test_no_rows_keep_their_schema(write, tmp_path, client, backend):
    empty = job(
        write(subject_cells(1)[:0]), backend, steps=["moments"], output={"path": tmp_path / "o"}
    )
    table = tailrace.run(empty, client).to_arrow()
    assert (table.num_rows, table.column_names[-2:]) == (0, ["m9", "status"])


def test_fallbacks_are_reported_once(write, client, backend):
    values = np.random.default_rng(0).normal(size=3000).cumsum()
    path = with_later_pco(write({"x": values}, compact=True))
    if backend == "cpu":
        assert tailrace.run(job(path, backend), client).report["fallbacks"] == []
        return
    with pytest.warns(RuntimeWarning, match="vortex.pco in 'x'") as warned:
        result = tailrace.run(job(path, backend), client)
    assert len(warned) == 1
    assert [(item["column"], item["encoding"]) for item in result.report["fallbacks"]] == [
        ("x", "vortex.pco")
    ]
    assert_same(result.to_arrow(), pa.table({"x": values}))


def test_a_damaged_partition_fails_the_run_and_leaves_no_report(
    tmp_path, cluster_clients, kernel_backend
):
    good = hm.flat(hm.constant(1), 700)
    bad = hm.flat(hm.dictionary([9] * 700, hm.primitive([1], "i4"), 1), 700)
    path = hm.write_column(tmp_path / "bad.vortex", pa.int32(), hm.chunked(good, bad))
    client, output = cluster_clients(kernel_backend == "cuda"), {"path": tmp_path / "out"}
    with pytest.raises(tailrace.TailraceError, match=r"bad\.vortex, column 'x'.*rows 700 to 1,400"):
        tailrace.run(job(path, kernel_backend, output=output), client)
    assert not (tmp_path / "out/_report.json").exists()

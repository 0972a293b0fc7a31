import ctypes
import functools
import logging
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import model
from support.compare import assert_same
from support.sql import mixed_table

import tailrace
from tailrace.pipeline.cli.example_data import biobank_rows, typical_cells
from tailrace.pipeline.cluster import gather

ROWS = 3000


@functools.cache
def table():
    extra = {
        "n": np.arange(ROWS),
        "items": [None if k % 9 == 0 else [str(k)] * (k % 3) for k in range(ROWS)],
    }
    stored = mixed_table(ROWS).drop_columns("two words")
    return pa.table({**dict(zip(stored.column_names, stored.columns, strict=True)), **extra})


@pytest.fixture
def scan(executor, executor_client, backend):
    """Every test that uses this is part of the contract of both executors."""
    chosen = {"client": executor_client, "backend": backend, "executor": executor}
    return functools.partial(tailrace.scan, **chosen, partition_rows=700)


@pytest.fixture
def files(write, tmp_path):
    write(table()[:1000], "in/a.vortex")
    write(table()[1000:], "in/b.vortex")
    return tmp_path / "in"


def test_yaml_and_methods_give_the_same(scan, files, executor, executor_client, backend, tmp_path):
    (tmp_path / "mine.py").write_text("def keep(table):\n    return {**table}\n")
    (tmp_path / "job.yaml").write_text(f"""
input: {{path: in, partition_rows: 170}}
steps:
  - filter: "i > -500"
  - derive: {{i: "i * 2", cost: "price * rate", twice: "cost * 2"}}
  - map: {{function: "mine:keep"}}
  - select: [s, i, twice, x]
  - aggregate: {{by: [s], values: {{total: "sum(twice)", top: "max(i)", x: "sum(x)"}}}}
  - filter: "s <> 'B'"
cluster: {{backend: {backend}, executor: {executor}}}
""")
    from_yaml = tailrace.run(tmp_path / "job.yaml", executor_client)
    dataset = (
        scan(files, filter="i > -500")
        .derive({"i": "i * 2"}, cost="price * rate", twice="cost * 2")
        .map(lambda table: table)
        .select(["s", "i", "twice", "x"])
        .aggregate("s", {"total": "sum(twice)"}, top="max(i)", x="sum(x)")
        .filter("s <> 'B'")
    )
    assert_same(dataset.to_arrow(), from_yaml.to_arrow())
    assert len(from_yaml.report["partitions"]) > 16
    rows = table().filter((pc.field("i") > -500) & (pc.field("s") != "B"))
    rows = rows.append_column("cost", pc.multiply(rows["price"], rows["rate"]))
    expected = (
        rows.group_by("s").aggregate([("cost", "sum"), ("i", "max")]).sort_by("s").to_pydict()
    )
    found = from_yaml.to_arrow().to_pydict()
    assert found["s"] == expected["s"]
    assert found["total"] == [2 * cost for cost in expected["cost_sum"]]
    assert found["top"] == [2 * most for most in expected["i_max"]]


def test_a_deep_tree_of_merges_counts_each_row_once(cluster_clients):
    rows = tailrace.scan(
        {"n": np.arange(73)}, None, None, cluster_clients(False), backend="cpu", partition_rows=1
    )
    found = rows.aggregate(rows="count(*)", total="sum(n)").aggregate(twice="sum(2 * total + rows)")
    assert found.to_arrow().to_pydict() == {"twice": [73 * 73]}


def test_only_what_is_used_is_read(scan, files):
    everything, narrow = scan(files), scan(files).filter("flag").aggregate(total="sum(n)")
    counting, nothing = scan(files).aggregate(rows="count(*)"), scan(files, ["n"], "n < 0")
    assert_same(everything.to_arrow(), table())
    assert narrow.to_arrow()["total"][0] == pc.sum(table()["n"].filter(table()["flag"]))
    assert counting.to_arrow()["rows"].to_pylist() == [ROWS]
    assert_same(nothing.to_arrow(), table().select(["n"])[:0])
    assert 0 < narrow.report["bytes_read"] < everything.report["bytes_read"] / 10
    assert counting.report["bytes_read"] == nothing.report["bytes_read"] == 0
    assert nothing.report["bytes_skipped"] > 0
    assert nothing.aggregate(rows="count(*)", top="max(n)").to_arrow().to_pylist() == [
        {"rows": 0, "top": None}
    ]


def test_a_replaced_column_is_not_pruned_by_its_old_statistics(scan, files):
    found = scan(files).derive(n="n + 10000").filter("n = 12999").select("n").to_arrow()
    assert found["n"].to_pylist() == [12999]


def test_cells_and_rows_in_memory(scan, backend):
    cells, rows = typical_cells(np.random.default_rng(0), 1500), biobank_rows(800)
    found = scan(cells).moments(3, value=True).to_arrow()
    expected = tailrace.moments(cells, 3, backend=backend, value=True).to_host()
    np.testing.assert_array_equal(found["m3"], expected.values[:, 3])
    np.testing.assert_array_equal(found["value"], expected.value)
    link = model.smooth_spline(0)
    found = scan(rows).calibrate(link_deviation=link).to_arrow()
    expected = tailrace.calibrate(rows["q"], rows["b"], None, link, backend).to_host()
    np.testing.assert_array_equal(found["intercept"], expected.intercept)


def test_a_function_gets_device_tables_and_returns_any_arrays(scan, files, backend):
    def function(table):
        assert table.backend == backend
        n = table["n"].tensor()
        return {
            "s": table["s"],
            "odd": n % 2 == 1,
            "pair": (n[:, None] * n[:2] ** 0)[:, ::-1],
            "host": np.arange(len(table), dtype="f4") * 0,
            "arrow": table["items"].to_arrow(),
        }

    found = scan(files).map(function).filter("odd").to_arrow().to_pydict()
    odd = table().take(np.arange(1, ROWS, 2)).to_pydict()
    assert (found["s"], found["arrow"]) == (odd["s"], odd["items"])
    assert (found["pair"], set(found["host"])) == ([[n, n] for n in odd["n"]], {0})


@pytest.mark.torch
def test_a_function_returns_torch_tensors(scan, files):
    torch = pytest.importorskip("torch")

    def function(table):
        n = torch.from_dlpack(table["n"].fill_null(0)).double().requires_grad_()
        return {"square": n * n, "is_small": n < 5}

    found = scan(files).map(function).to_arrow()
    np.testing.assert_array_equal(found["square"], np.arange(ROWS) ** 2)
    assert pc.sum(found["is_small"]).as_py() == 5


def test_a_functions_error_shows_its_partition_and_its_traceback(files, tmp_path, cluster_clients):
    source = "def outer(table):\n    return inner(table)\n\ndef inner(table):\n"
    job = {
        "input": {"path": files},
        "steps": [{"map": f"{tmp_path}/mine.py:outer"}],
        "cluster": {"backend": "cpu"},
    }
    (tmp_path / "mine.py").write_text(
        source + "    return table if len(table) == 1000 else 1 / 0\n"
    )
    with pytest.raises(tailrace.TailraceError) as raised:
        tailrace.run(job, cluster_clients(False))
    first, *rest = str(raised.value).splitlines()
    assert first.startswith("steps.0.map: ")
    assert first.endswith(f"(in rows 0 to 2,000 of {files}/b.vortex)")
    assert [line.split()[-1] for line in rest if line.startswith("  File")] == ["outer", "inner"]
    assert rest[-1] == "ZeroDivisionError: division by zero"
    (tmp_path / "mine.py").write_text(source + "    return table\n")
    assert tailrace.run(job, cluster_clients(False)).report["rows"] == ROWS


@pytest.mark.parametrize(
    ("function", "then", "message"),
    [
        (lambda t: None, None, "a table or a mapping of arrays is needed; got NoneType"),
        (lambda t: {"a": [1], "b": [1, 2]}, None, "column 'b' has 2 rows, but 'a' has 1"),
        (lambda t: {"a": 1}, None, "column 'a' .* one value"),
        (lambda t: {"a": [1 if len(t) == 1000 else 1.5]}, None, "the same columns"),
        (lambda t: {"a": [1 if len(t) == 1000 else 1.5]}, "sum(a)", "the same columns"),
        (lambda t: {"alpha": [1]}, "sum(alpah)", "steps.1.aggregate: .*did you mean 'alpha'"),
        (lambda t: {"a": [2**62]}, "sum(a * 2)", r"`a \* 2` overflows int64.* \(in rows 0 to"),
    ],
)
def test_what_goes_wrong_after_a_function_is_explained(
    files, cluster_clients, function, then, message
):
    dataset = tailrace.scan(files, client=cluster_clients(False), backend="cpu").map(function)
    with pytest.raises(tailrace.TailraceError, match=message):
        (dataset.aggregate(value=then) if then else dataset).to_arrow()


def test_partitions_that_cannot_tell_their_type_take_the_others(scan, tmp_path):
    def function(table):
        numbers = table["n"].to_arrow().to_pylist()
        return {"y": [None if n < 2 else n for n in numbers], "z": np.array(numbers)}

    dataset = scan({"n": np.arange(6)}, filter="n not in (2, 3)", partition_rows=2).map(function)
    expected = pa.table({"y": [None, None, 4, 5], "z": [0, 1, 4, 5]})
    assert_same(dataset.to_arrow(), expected)
    assert_same(dataset.gather(), expected)
    assert_same(dataset.persist().filter("y is null or y > 0").to_arrow(), expected)
    assert_same(dataset.write(tmp_path).to_arrow(), expected)
    assert_same(next(dataset.iter_batches(4)), expected)
    found = dataset.aggregate(top="max(y)", total="sum(y + z)").to_arrow()
    assert found.to_pylist() == [{"top": 5, "total": 18}]


def test_each_job_has_the_modules_beside_its_function(tmp_path, cluster_clients, monkeypatch):
    rows = tailrace.scan({"n": [0]}, client=cluster_clients(False), backend="cpu")
    for k in (1, 2):
        for folder, importing in (
            (tmp_path / str(k), "helper"),
            (tmp_path / f"{k}/pack", ".helper"),
        ):
            folder.mkdir()
            (folder / "helper.py").write_text(f"K = {k}")
            (folder / "fn.py").write_text(f"from {importing} import K\nf = lambda t: dict(k=[K])")
        (folder / "__init__.py").touch()
        monkeypatch.chdir(folder.parent)
        for name in ("fn:f", "pack.fn:f"):
            assert rows.map(name).to_arrow()["k"].to_pylist() == [k]


def test_a_function_that_cannot_travel_is_explained(tmp_path, cluster_clients, monkeypatch):
    rows = tailrace.scan({"n": [0]}, client=cluster_clients(False), backend="cpu")
    (tmp_path / "only_here.py").write_text("def f(table): return table")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tailrace.TailraceError, match="a worker cannot load only_here:f"):
        rows.map(__import__("only_here").f).to_arrow()
    with pytest.raises(tailrace.TailraceError, match="cannot be sent to the workers"):
        rows.map(lambda table, unused=(k for k in "a"): table)
    assert len(rows.to_arrow()) == 1


def test_a_data_frame_keeps_a_named_index():
    frame = pytest.importorskip("pandas").DataFrame({"id": [1, 2, 3], "x": [5, 6, 7]})
    assert tailrace.scan(frame.set_index("id")).schema.names == ["x", "id"]
    assert tailrace.scan(frame.iloc[[2, 0, 1]]).schema.names == ["id", "x"]
    with pytest.raises(tailrace.TailraceError, match="cannot be made a table"):
        tailrace.scan(frame.assign(x=[1, "a", 2]))


def test_persisted_partitions_outlive_their_files(scan, files, backend, caplog):
    held, expected = (
        scan(files, filter="n % 5 > 0").persist(),
        table().filter(np.arange(ROWS) % 5 > 0),
    )
    for path in files.iterdir():
        path.unlink()
    for _ in range(2):
        with caplog.at_level(logging.WARNING, gather.logger.name):
            gathered = held.gather()
        assert gathered.backend == backend
        assert not [record for record in caplog.records if record.name == gather.logger.name]
        assert_same(gathered, expected)
    total = held.aggregate(total="sum(n)")
    assert (total.gather().to_arrow()["total"][0], total.report["bytes_read"]) == (
        pc.sum(expected["n"]),
        0,
    )
    assert_same(held.filter("n < 0").gather(), expected[:0])


@pytest.mark.gpu
def test_gathering_uses_ipc_on_this_host_and_dask_elsewhere(files, cluster_clients, monkeypatch):
    client = cluster_clients(True)
    held = tailrace.scan(files, client=client, backend="cuda").persist()
    with monkeypatch.context() as patch:
        patch.setattr(client, "gather", None)
        assert_same(held.gather(), table())
    assert not any(client.run(lambda: len(gather._on_loan)).values())
    monkeypatch.setattr(gather, "_host", lambda: "another host")
    monkeypatch.delattr("cupy.cuda.runtime.ipcOpenMemHandle")
    assert_same(held.gather(), table())


@pytest.mark.parametrize("size", [None, 256, 1500])
def test_batches_come_in_order(scan, files, backend, size):
    dataset = scan(files, filter="n < 600 or n >= 1000")
    batches = list(dataset.iter_batches(size))
    assert (dataset.report["rows"], dataset.report["input_rows"]) == (2600, ROWS)
    assert {batch.backend for batch in batches} == {backend}
    assert size is None or {len(batch) for batch in batches[:-1]} == {size}
    expected = pa.concat_tables([table()[:600], table()[1000:]])
    assert_same(pa.concat_tables(batch.to_arrow() for batch in batches), expected)


def test_prefetch_is_bounded(tmp_path, cluster_clients):
    def touch(table):
        (tmp_path / str(table["n"].tensor()[0])).touch()
        return table

    rows = tailrace.scan(
        {"n": np.arange(40)}, client=cluster_clients(False), backend="cpu", partition_rows=1
    )
    for used, _ in zip(range(1, 6), rows.map(touch).iter_batches(prefetch=3), strict=False):
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < used + 3 and time.monotonic() < deadline:
            time.sleep(0.02)
        time.sleep(0.1)
        assert {int(path.name) for path in tmp_path.iterdir()} == set(range(used + 3))


def test_dask_arrays(scan, files, executor_client, backend):
    client = executor_client or "sync"
    dataset = scan(files).derive(half="n / 2")
    column, matrix = dataset.to_dask_array("n"), dataset.to_dask_array(["n", "half"])
    assert type(matrix._meta).__module__ == ("cupy" if backend == "cuda" else "numpy")
    assert (column.shape, column.dtype, matrix.shape, matrix.dtype) == (
        (ROWS,),
        "i8",
        (ROWS, 2),
        "f8",
    )
    assert column.compute(scheduler=client).tolist() == list(range(ROWS))
    assert matrix.sum(axis=0).compute(scheduler=client).tolist() == [4_498_500, 2_249_250]
    with pytest.raises(tailrace.TailraceError, match=r"column 's'.*no tensor"):
        dataset.to_dask_array(["n", "s"])


def test_mistakes_show_at_the_step(files):
    dataset = tailrace.scan(files)
    assert dataset.select("n", "x").derive(y="n / 2").schema.types == [
        pa.int64(),
        *[pa.float64()] * 2,
    ]
    for mistake, message in [
        (lambda: dataset.filter("prise > 1"), "did you mean 'price'"),
        (lambda: dataset.moments(30), "moments.max_degree"),
        (lambda: dataset.iter_batches(0), "batch_size must be"),
        (lambda: dataset.write("out", "orc"), "format: "),
        (lambda: tailrace.scan(files, partition_row=5), "did you mean partition_rows"),
        (lambda: tailrace.scan(np.ones((3, 2))), r"shape \[n, 6\]"),
    ]:
        with pytest.raises(tailrace.TailraceError, match=message):
            mistake()


def test_a_script_needs_neither_a_client_nor_a_guard(tmp_path, files):
    (tmp_path / "script.py").write_text(f"""
import tailrace
held = tailrace.scan({str(files)!r}, ["n"]).persist()
print(len(held.gather()), held.to_dask_array("n").max().compute())
""")
    result = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stdout) == (0, "3000 2999\n"), result.stderr
    assert "Traceback" not in result.stderr


def test_names_that_differ_only_in_case_are_pointed_out(scan_on_cpu, write):
    path, message = write({"Amount": [500]}), "two columns, 'Amount' and 'amount', which other"
    with pytest.warns(UserWarning, match=message):
        dataset = scan_on_cpu(path).derive(amount="least(amount, 100)")
    assert dataset.to_arrow().to_pylist() == [{"Amount": 500, "amount": 100}]
    job = {"input": {"path": path}, "steps": [{"derive": {"amount": "1"}}]}
    with pytest.warns(UserWarning, match=message):
        tailrace.run(job | {"cluster": {"backend": "cpu", "executor": "local"}})
    with pytest.warns(UserWarning, match=message):
        scan_on_cpu(path).map(lambda rows: {"Amount": [1], "amount": [2]}).to_arrow()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_matrix_that_rounds_an_integer_says_so(scan):
    dataset = scan({"id": np.array([1, 2**53 + 1]), "even": np.array([1, 2**60]), "x": np.ones(2)})
    with pytest.warns(UserWarning, match="column 'id' has integers that the matrix rounds"):
        dataset.to_dask_array()
    assert dataset.to_dask_array(["even", "x"]).dtype == "f8"
    assert dataset.to_dask_array(["id", "even"]).dtype == "i8"


def test_writing_to_a_tensor_on_the_cpu_never_changes_its_source(cluster_clients, executor):
    def zeroed(table):
        array = np.from_dlpack(table["x"])
        ctypes.memset(array.ctypes.data, 0, array.nbytes)  # PyTorch, too, ignores "read-only"
        return {"x": array}

    client = cluster_clients(False) if executor == "dask" else None
    held = tailrace.scan({"x": [1, 2]}, client=client, backend="cpu", executor=executor).persist()
    assert held.map(zeroed).to_arrow()["x"].to_pylist() == [0, 0]
    assert held.to_arrow()["x"].to_pylist() == [1, 2]

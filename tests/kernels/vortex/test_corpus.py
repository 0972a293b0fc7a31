"""Every encoding that the writer emits, against the data that it was given."""

import contextlib
import functools
import io
import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import corpus
from support.compare import assert_same, comparable_form

import tailrace
from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.compute.expressions.binder import condition_program
from tailrace.kernels.compute.expressions.evaluate import filter_rows
from tailrace.kernels.vortex import statistics
from tailrace.kernels.vortex.container.file import VortexFile


@functools.cache
def table_names():
    return [name for name, _ in corpus.tables(np.random.default_rng(0))]


def pytest_generate_tests(metafunc):
    if "case" not in metafunc.fixturenames:
        return
    cases = {f"{name}-{variant}": None for name in table_names() for variant in corpus.variants()}
    for folder in map(Path, metafunc.config.getoption("--corpus")):
        files = sorted(folder.glob("*.vortex"))
        assert files, f"{folder} has no Vortex files"
        cases |= {f"{folder.name}/{path.stem}": path for path in files}
    metafunc.parametrize("case", cases.items(), ids=list(cases), indirect=True)


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    with contextlib.redirect_stdout(io.StringIO()):
        corpus.main(folder)
    return folder


@pytest.fixture
def case(request):
    name, path = request.param
    path = path or request.getfixturevalue("written") / f"{name}.vortex"
    return path, pa.ipc.open_file(path.with_suffix(".arrow")).read_all()


def test_every_dispatch_mode_gives_the_data(case, kernel_backend, pytestconfig):
    path, expected = case
    auto = tailrace.read(path, backend=kernel_backend)
    assert_same(auto, expected)
    assert not auto.report.fallbacks

    dispatches, slices = ["standalone", "fused"], [slice(701, 1724), slice(-2053, -3)]
    # The emulator is slow, so it leaves out the reads that would mostly repeat others.
    if kernel_backend == "emulate":
        if path.parent in map(Path, pytestconfig.getoption("--corpus")):
            dispatches, slices = [], slices[1:]  # earlier writers differ in what is parsed
        elif not path.stem.endswith("-default"):
            dispatches.remove("fused")  # for files this small, "auto" chooses the same kernels
    for dispatch in dispatches:
        assert_same(tailrace.read(path, backend=kernel_backend, dispatch=dispatch), expected)
    for rows in slices:
        assert_same(tailrace.read(path, rows=rows, backend=kernel_backend), expected[rows])


def test_the_cpu_backend_gives_the_same_types_and_data(case):
    path, expected = case
    if (path.parent.name, path.stem) == ("0.36.1", "structs-default"):
        pytest.skip("current vortex-data rejects this writer's nullable structs")
    table = tailrace.read(path, backend="cpu")
    assert_same(table, expected)
    assert table.schema == tailrace.read(path, rows=slice(0), backend="emulate").schema
    assert_same(tailrace.read(path, rows=slice(701, 1724), backend="cpu"), expected[701:1724])


@pytest.mark.parametrize("name", table_names())
def test_every_decoded_type_can_be_filtered_and_joined(written, name, backend):
    path = written / f"{name}-default.vortex"
    table, expected = (
        tailrace.read(path, backend=backend),
        tailrace.read(path, backend="cpu").to_arrow(),
    )
    keep = np.arange(len(expected)) % 7 % 3 == 0
    flags = Table.from_arrow(table.device, pa.table({"?": keep}))
    marked = table.with_columns(flags.schema, flags.columns)
    kept = filter_rows(condition_program('"?"', marked.schema), marked, table.column_names)
    wanted = expected.filter(keep)
    assert_same(concat_tables([kept, table, kept]), pa.concat_tables([wanted, expected, wanted]))


def test_statistics_bound_the_data(case):
    path, expected = case
    with VortexFile(path) as file:
        flat = [c for c in file.columns if not c.dtype.is_nested and c.dtype.arrow != pa.null()]
        found = [*statistics.of_file(file, flat).items()]
        found += [(c.name, zones) for c in flat if (zones := statistics.of_zones(file, c))]
    for name, zones in found:
        column = vectors.whole(comparable_form(expected[name]))
        column = getattr(column, "storage", column)
        for zone, (start, stop) in enumerate(itertools.pairwise([*zones.starts, len(column)])):
            values = ordered(column[start:stop].drop_null())
            numbers = [value for value in values if value == value]
            assert zones.may_be_null[zone] or len(values) == stop - start
            assert zones.may_be_valid[zone] or not values
            assert zones.may_be_nan[zone] or len(numbers) == len(values)
            for low in ordered(zones.low[zone : zone + 1].drop_null()):
                assert all(low <= value for value in numbers), name
            for high in ordered(zones.high[zone : zone + 1].drop_null()):
                assert all(value <= high for value in numbers), name


def ordered(array):
    if pa.types.is_temporal(array.type):
        array = array.view(f"int{array.type.bit_width}")
    return [value.encode() if isinstance(value, str) else value for value in array.to_pylist()]

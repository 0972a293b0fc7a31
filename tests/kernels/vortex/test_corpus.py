"""Every encoding that the writer emits, against the data that it was given."""

import contextlib
import functools
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import corpus
from support.compare import assert_same

import tailrace

pytestmark = pytest.mark.filterwarnings("ignore:.*the CPU decoded")


@functools.cache
def table_names():
    return [name for name, _ in corpus.tables(np.random.default_rng(0))]


def pytest_generate_tests(metafunc):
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


def test_every_dispatch_mode_gives_the_data(case, kernel_backend):
    path, expected = case
    auto = tailrace.read(path, backend=kernel_backend)
    assert_same(auto, expected)
    assert {fallback.encoding for fallback in auto.report.fallbacks} <= {"vortex.pco"}
    assert path.stem.endswith("compact") or not auto.report.fallbacks
    assert_same(tailrace.read(path, backend=kernel_backend, dispatch="standalone"), expected)

    on_cpu = {fallback.column for fallback in auto.report.fallbacks}
    names = [name for name in expected.column_names if name not in on_cpu]
    fused = tailrace.read(path, names, backend=kernel_backend, dispatch="fused")
    assert_same(fused, expected.select(names))

    for rows in (slice(701, 1724), slice(-2053, -3)):
        assert_same(tailrace.read(path, rows=rows, backend=kernel_backend), expected[rows])


def test_the_cpu_backend_gives_the_same_types_and_data(case):
    path, expected = case
    if (path.parent.name, path.stem) == ("0.36.1", "structs-default"):
        pytest.skip("current vortex-data rejects this writer's nullable structs")
    table = tailrace.read(path, backend="cpu")
    assert_same(table, expected)
    assert table.schema == tailrace.read(path, rows=slice(0), backend="emulate").schema
    assert_same(tailrace.read(path, rows=slice(701, 1724), backend="cpu"), expected[701:1724])

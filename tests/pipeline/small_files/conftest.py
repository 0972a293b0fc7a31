"""A folder of small files in each format, and `scan` with kernels and no cluster."""

import functools

import pytest
from support.files import saved
from support.small_files import tables

import tailrace
from tailrace.kernels.storage import many_files


@pytest.fixture(autouse=True)
def _on_threads(monkeypatch):
    """These few files are shared among threads as hundreds of slow ones would be."""
    monkeypatch.setattr(many_files, "_TIMED_FILES", 2)
    monkeypatch.setattr(many_files, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(many_files, "_FILES_PER_THREAD", 3)
    monkeypatch.setattr(many_files, "usable_cores", lambda: 3)


@pytest.fixture(params=["vortex", "parquet"])
def suffix(request):
    return request.param


@pytest.fixture
def folder(tmp_path, suffix):
    for number, table in enumerate(tables()):
        saved(table, tmp_path / f"in/{number}.{suffix}")
    return tmp_path / "in"


@pytest.fixture
def scan(kernel_backend):
    return functools.partial(tailrace.scan, backend=kernel_backend, executor="local")

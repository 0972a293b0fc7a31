import gc
import logging
import os

import pyarrow as pa
import pytest
import vortex

import tailrace
from tailrace.kernels.runtime.backends import find_gpus

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
# With Dask's own timers an idle cluster takes a seventh of a core, and a shared one lives as long
# as the tests do. As variables, these also reach the commands that tests start.
SLOWER_DASK_TIMERS = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "500ms",
    "DASK_DISTRIBUTED__WORKER__PROFILE__INTERVAL": "1s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__CYCLE": "10s",
}
OBJECTS_PER_COLLECTION = 50_000


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption(
        "--no-memory-pool",
        action="store_true",
        help="allocate each GPU array alone, so that compute-sanitizer sees where it ends",
    )
    parser.addoption(
        "--corpus",
        action="append",
        default=[],
        help="also decode a folder that tests/support/corpus.py wrote under another vortex-data",
    )
    parser.addoption("--parquet", help="also read each Parquet file of this folder")


def pytest_configure(config):
    for name, interval in SLOWER_DASK_TIMERS.items():
        os.environ.setdefault(name, interval)
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    if config.getoption("--no-memory-pool"):
        import cupy

        from tailrace.kernels.compute import views

        cupy.cuda.set_allocator(None)
        # Memcheck 2025.3 mixes up the operands of the two atomics in an optimised `find_tops`.
        views.OPTIONS += ("--ptxas-options=-O0",)


def pytest_unconfigure():
    """A shared cluster logs its end at exit, when the stream that pytest gave it is closed."""
    logging.disable(logging.INFO)


def pytest_collection_finish():
    """The modules and the tests stay to the end, so the garbage collector need not visit them."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not find_gpus().visible:
        stop = pytest.fail if item.config.getoption("--require-gpu") else pytest.skip
        stop(f"needs a GPU: {find_gpus().problem}")


@pytest.fixture(params=["emulate", CUDA])
def kernel_backend(request):
    """The backends that run our kernels."""
    return request.param


@pytest.fixture(params=["cpu", "emulate", CUDA])
def backend(request):
    return request.param


@pytest.fixture
def device(kernel_backend):
    return tailrace.device(kernel_backend)


@pytest.fixture(params=["auto", "fused", "standalone"])
def dispatch(request):
    return request.param


@pytest.fixture
def write(tmp_path):
    """Writes columns or a table with vortex-data, and gives the path."""

    def write_table(columns, name="table.vortex", compact=False):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        options = vortex.io.VortexWriteOptions
        (options.compact() if compact else options.default()).write(pa.table(columns), str(path))
        return path

    return write_table

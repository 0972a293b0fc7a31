import pytest

import tailrace
from tailrace.kernels.runtime.backends import find_gpus

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")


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

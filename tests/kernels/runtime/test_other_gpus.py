"""GPUs that no test machine has, stood in for by mocks."""

from types import SimpleNamespace

import numpy as np
import pytest

import tailrace
from tailrace.kernels.moments import inputs
from tailrace.kernels.runtime import backends

cupy = pytest.importorskip("cupy", reason="needs a CUDA extra")


def found_among(monkeypatch, *gpus):
    runtime = cupy.cuda.runtime
    properties = [dict(zip(("name", "major", "minor"), gpu, strict=True)) for gpu in gpus]
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: 13000)
    monkeypatch.setattr(runtime, "getDeviceCount", lambda: len(gpus))
    monkeypatch.setattr(runtime, "getDeviceProperties", properties.__getitem__)
    monkeypatch.setattr(backends, "find_gpus", backends.find_gpus.__wrapped__)
    return backends.find_gpus()


def test_a_v100_is_told_to_use_the_cuda12_extra(monkeypatch):
    from tailrace.kernels.runtime.compile import nvrtc

    if nvrtc.version().startswith("12."):
        pytest.skip("this NVRTC compiles for it")
    assert found_among(monkeypatch, (b"Tesla V100", 7, 0)).visible == 0
    with pytest.raises(tailrace.TailraceError, match=r"V100 \(sm_70\).* cuda12 extra"):
        backends.choose_backend("cuda")
    assert "cuda12" in backends.choose_backend("auto").reason


def test_a_gpu_that_nvrtc_knows_is_usable(monkeypatch):
    assert found_among(monkeypatch, (b"H100", 9, 0), (b"H100", 9, 0)) == (2, "")


@pytest.mark.parametrize("form", ["matrix", "columns", "host"])
def test_cells_choose_the_gpu_that_they_are_on(monkeypatch, form):
    monkeypatch.setattr(backends, "find_gpus", lambda: backends.Gpus(2))
    monkeypatch.setattr(backends, "device", lambda backend, ordinal: (backend, ordinal))
    second = SimpleNamespace(__dlpack_device__=lambda: (2, 1))
    given = {"matrix": second, "columns": {"left": [0.0], "c0": second}, "host": np.zeros((1, 6))}
    assert inputs.device_near("auto", 0.5, given[form]) == ("cuda", int(form != "host"))
    assert inputs.device_near("emulate", given[form]) == ("emulate", 0)


@pytest.mark.gpu
def test_an_array_on_another_gpu_does_not_pass_through_the_host(monkeypatch):
    class NeverFetched(cupy.ndarray):
        get = None

    device, cells = tailrace.device("cuda"), np.array([[-1, 1, 0.1, 0.2, 0, 0]] * 3)
    expected = tailrace.moments(cells, backend="cuda").to_host().values
    foreign, owns = cupy.asarray(cells).view(NeverFetched), device.owns
    monkeypatch.setattr(device, "owns", lambda array: array is not foreign and owns(array))
    np.testing.assert_array_equal(tailrace.moments(foreign).to_host().values, expected)

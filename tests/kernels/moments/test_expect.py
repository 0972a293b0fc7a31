import numpy as np
import pytest
from support.cells import INF, reference

import tailrace
from tailrace.kernels.runtime.backends import device_for


def to_host(array, backend):
    device = device_for(backend)
    assert device is None or device.owns(array)
    return device.download(array) if device else array


def test_the_whole_line_gives_gaussian_expectations(backend):
    # With eta = z the weight is a normal density of variance 1/2, over 2 sqrt(pi).
    found = tailrace.moments([(-INF, INF, 0, 1, 0, 0)], backend=backend).expect([3, 5, 4, 0, 8])
    np.testing.assert_allclose(to_host(found, backend), [11 / (2 * np.sqrt(np.pi))], rtol=1e-14)


@pytest.mark.parametrize("shape", [(1,), (10,), (25,), (600, 4), (600, 25)])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_one_polynomial_or_one_for_each_cell(backend, shape, dtype):
    cells, exact, scale = reference()
    given = np.random.default_rng(0).normal(0, 9, shape[::-1]).astype(dtype).T[::-1]
    moments, terms = tailrace.moments(cells, 24, backend=backend), shape[-1]
    found = to_host(moments.expect(given), backend)
    error = abs(2 * np.pi * found - (exact[:, :terms] * given).sum(1))
    assert (error <= 1e-12 * (scale[:, :terms] * abs(given)).sum(1)).all()
    assert moments.to_host().expect(given).tobytes() == found.tobytes()
    if backend == "cuda":
        strided = tailrace.device().upload(given[::-1].T).T[::-1]
        assert to_host(moments.expect(strided), backend).tobytes() == found.tobytes()


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        (np.ones(11), "up to degree 10, but the moments were computed with max_degree=9"),
        (np.ones((2, 11)), "up to degree 10"),
        (np.ones((3, 2)), r"shape \[terms\] or \[2, terms\].*\[3, 2\]"),
        (1.0, "shape"),
        ([], "at least one term"),
        (["a"], "floats or integers"),
    ],
)
def test_bad_coefficients_are_explained(backend, coefficients, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        tailrace.moments(reference()[0][:2], backend=backend).expect(coefficients)

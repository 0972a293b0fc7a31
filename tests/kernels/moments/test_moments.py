import functools
from pathlib import Path

import mpmath
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import tailrace
from tailrace.kernels.columns.table import Table
from tailrace.kernels.moments.api import with_moments
from tailrace.kernels.runtime.backends import device_for

NAMES = ("left", "right", "c0", "c1", "c2", "c3")
GOOD = (-0.5, 0.25, 0.1, 0.8, 0.05, -0.02)
INF, NAN = np.inf, np.nan


@functools.cache
def reference():
    """600 cells in ten families, integrated in 80-bit arithmetic and checked against Arb."""
    table = pyarrow.csv.read_csv(Path(__file__).parents[2] / "data/moment-reference.csv.gz")
    groups = NAMES, [f"m{k}" for k in range(25)], [f"a{k}" for k in range(25)]
    return [np.column_stack([table[name] for name in names]) for names in groups]


def on_host(cells, backend, **options):
    return tailrace.moments(cells, backend=backend, **options).to_host()


@pytest.mark.parametrize("max_degree", [0, 9, 12, 13, 21, 24])
def test_every_reference_family_is_accurate(backend, max_degree):
    cells, exact, scale = reference()
    found = on_host(cells, backend, max_degree=max_degree)
    assert found.values.shape == (600, max_degree + 1)
    assert (found.values.dtype, found.status.dtype) == (np.float64, np.uint8)
    assert not found.status.any()
    error = abs(found.values - exact[:, : max_degree + 1])
    assert (error <= 1e-12 * scale[:, : max_degree + 1]).all()


@functools.cache
def integrated(cell, degree, breaks):
    left, right, *coefficients = map(mpmath.mpf, cell)

    def integrand(z):
        eta = sum(c * z**k for k, c in enumerate(coefficients))
        return z**degree * mpmath.exp(-(z * z + eta * eta) / 2)

    with mpmath.workdps(40):
        points = [max(left, -60), *map(mpmath.mpf, breaks), min(right, 60)]
        # The quadrature's tolerance is absolute.
        unit = max(abs(integrand(z)) for z in points)
        return float(unit * mpmath.quad(lambda z: integrand(z) / unit, points))


@pytest.mark.parametrize(
    ("cell", "breaks"),
    [
        ((-1e100, 1e100, 0.3, 0.7, 0, 0), tuple(range(-10, 11))),
        ((38, INF, 0, 0, 0, 0), (38.05, 38.2, 38.5, 39, 40)),  # exp(-q) underflows, M_24 does not
        ((-INF, INF, 1e9, 1e9, 0, 0), tuple(-1 + k * 2e-9 for k in range(-6, 7))),
        ((-3, 3, 0, -200, 0, 50), tuple(p + k * 0.01 for p in (-2, 0, 2) for k in range(-6, 7))),
    ],
)
def test_cells_beyond_the_reference_families(backend, cell, breaks):
    found = on_host([cell], backend, max_degree=24)
    assert found.status[0] == 0
    for degree in (0, 10, 24):
        exact = integrated(cell, degree, breaks)
        assert abs(found.values[0, degree] - exact) <= 1e-12 * exact + 5e-324


def test_statuses_leave_zero_rows_and_spare_their_neighbours(backend):
    cases = [
        ((0, 1, NAN, 0, 0, 0), 3),
        ((1, 0, 0, 0, 0, INF), 3),
        ((1, 1, 0, 0, 0, 0), 1),
        ((NAN, 1, 0, 0, 0, 0), 1),
        ((INF, -INF, 0, 0, 1, 0), 1),
        ((0, INF, 0, 0, 1e-300, 0), 2),
        ((-INF, 1e200, 0, 0, 0, 1), 2),
        ((0, 1e200, 0, 0, 0, 0), 4),
        ((0, 1, 1e200, 0, 0, 0), 4),
        ((-1, 2, 0, 1e40, 0, 0), 4),  # a peak too narrow to resolve
    ]
    found = on_host([row for cell, _ in cases for row in (cell, GOOD)], backend)
    assert found.status.tolist() == [s for _, status in cases for s in (status, 0)]
    assert not found.values[::2].any()
    assert (found.values[1::2] == on_host([GOOD], backend).values).all()


def test_the_callers_branches_are_checked(backend):
    cells = np.repeat([(0, 1, 0, 1, 0, 0), GOOD, (0, INF, 0, 1, 0, 0), (0, INF, 0, 1, 1, 0)], 3, 0)
    found = on_host(cells, backend, branches=[0, 1, 2] * 4)
    assert found.status.tolist() == [0, 1, 1, 1, 0, 1, 1, 1, 0, 2, 2, 2]


def test_nulls_count_as_nan(backend):
    columns = {name: [value] * 3 for name, value in zip(NAMES, GOOD, strict=True)}
    columns["left"][1] = columns["c2"][2] = None
    table = pa.table(columns)
    for cells in (columns, table, Table.from_arrow(device_for(backend), table)):
        assert on_host(cells, backend).status.tolist() == [0, 1, 3]
    untyped = Table.from_arrow(device_for(backend), pa.table(columns | {"c3": pa.nulls(3)}))
    assert on_host(untyped, backend).status.tolist() == [3, 3, 3]


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u8", ">f8"])
def test_any_type_and_strides_equal_a_float64_copy(backend, dtype):
    rng = np.random.default_rng(2)
    wide = rng.uniform(0 if "u" in dtype else -3, 3, (300, 12)).astype(dtype)
    if "f" in dtype:
        wide[1::4, 2], wide[3::4, 4] = INF, 1e-6
    view = wide[::-1, ::2]
    expected = on_host(np.array(view, np.float64), backend)
    assert expected.values.any()
    forms = [view, dict(zip(NAMES, view.T, strict=True))]
    if backend == "cuda" and dtype != ">f8":
        forms.append(tailrace.device().upload(wide)[::-1, ::2])
    for cells in forms:
        found = on_host(cells, backend)
        assert found.values.tobytes() == expected.values.tobytes()
        assert found.status.tobytes() == expected.status.tobytes()


@pytest.mark.gpu
def test_torch_tensors_go_in_and_results_stay_on_the_gpu():
    torch = pytest.importorskip("torch")
    cells = reference()[0]
    tensor = torch.tensor(cells.T.copy(), device="cuda", requires_grad=True).T
    found = tailrace.moments(tensor)
    assert tailrace.device().owns(found.values)
    assert found.values.flags.c_contiguous
    assert (found.to_host().values == on_host(cells, "cuda").values).all()
    assert (on_host(tensor, "cpu").values == on_host(cells, "cpu").values).all()


@pytest.mark.parametrize("count", [0, 1, 131])
def test_columns_equal_rows(backend, count):
    cells = reference()[0][:count]
    table = Table.from_arrow(device_for(backend), pa.table(dict(zip(NAMES, cells.T, strict=True))))
    result = with_moments(table, 9).to_arrow()
    assert result.column_names == [*NAMES, *(f"m{k}" for k in range(10)), "status"]
    columns = np.column_stack([result[f"m{k}"] for k in range(10)])
    np.testing.assert_array_equal(columns, on_host(cells, backend).values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cells": [GOOD], "max_degree": 25}, "from 0 to 24; got 25"),
        ({"cells": [GOOD], "max_degree": 2.0}, "an integer"),
        ({"cells": np.zeros((6, 2))}, r"shape \[n, 6\].*\[6, 2\]"),
        ({"cells": {"left": [0.0], "rigth": [1.0]}}, "no column 'right'; did you mean 'rigth'"),
        ({"cells": [list("abcdef")]}, "floats or integers"),
        ({"cells": [GOOD], "branches": [0, 1]}, "branches has 2 values"),
    ],
)
def test_bad_arguments_are_explained(backend, arguments, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        tailrace.moments(**arguments, backend=backend)

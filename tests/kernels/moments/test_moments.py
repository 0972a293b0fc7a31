import numpy as np
import pyarrow as pa
import pytest
from support.cells import NAMES, needles, random_cells, reference

import tailrace
from tailrace.kernels.columns.table import Table
from tailrace.kernels.moments.api import with_moments
from tailrace.kernels.runtime.backends import device_for

GOOD = (-0.5, 0.25, 0.1, 0.8, 0.05, -0.02)
INF, NAN = np.inf, np.nan


def on_host(cells, backend, **options):
    return tailrace.moments(cells, backend=backend, **options).to_host()


def test_a_cells_bits_are_its_own(backend):
    cells = np.vstack([reference()[0], random_cells(needles, 3)])
    together = on_host(cells, backend, value=True)
    shuffled = np.random.default_rng(0).integers(0, len(cells), 2000)
    for chosen in (shuffled, *np.split(np.arange(len(cells)), [1, 34, 130, 131, 602])):
        apart = on_host(cells[chosen], backend, value=True)
        assert apart.values.tobytes() == together.values[chosen].tobytes()
        assert apart.value.tobytes() == together.value[chosen].tobytes()


def test_more_queued_cells_than_threads(kernel_backend, monkeypatch):
    cells = np.vstack([reference()[0], np.tile([0, 1e-20, 0, 1e20, 0, 0], (200, 1))])
    expected = on_host(cells, kernel_backend).values
    for name in ("_MAX_HARD_BLOCKS", "_MAX_EXTREME_BLOCKS"):
        monkeypatch.setattr(f"tailrace.kernels.moments.launch.{name}", 1)
    assert on_host(cells, kernel_backend).values.tobytes() == expected.tobytes()


def test_no_cells_give_an_empty_result(backend):
    found = tailrace.moments(np.empty((0, 6)), backend=backend, value=True)
    assert (found.values.shape, found.status.shape, found.value.shape) == ((0, 10), (0,), (0,))
    assert found.expect([1.0]).shape == (0,)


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
    ]
    found = on_host([row for cell, _ in cases for row in (cell, GOOD)], backend, value=True)
    assert found.status.tolist() == [s for _, status in cases for s in (status, 0)]
    assert not found.values[::2].any()
    assert not found.value[::2].any()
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
    cells = reference()[0][::4][:count]
    table = Table.from_arrow(device_for(backend), pa.table(dict(zip(NAMES, cells.T, strict=True))))
    result = with_moments(table, 9, value=True).to_arrow()
    assert result.column_names == [*NAMES, *(f"m{k}" for k in range(10)), "value", "status"]
    columns = np.column_stack([result[f"m{k}"] for k in range(10)])
    expected = on_host(cells, backend, value=True)
    np.testing.assert_array_equal(columns, expected.values)
    np.testing.assert_array_equal(result["value"], expected.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cells": [GOOD], "max_degree": 25}, "from 0 to 24; got 25"),
        ({"cells": [GOOD], "max_degree": 2.0}, "an integer"),
        ({"cells": [GOOD], "value": "no"}, "True or False"),
        ({"cells": np.zeros((6, 2))}, r"shape \[n, 6\].*\[6, 2\]"),
        ({"cells": {"left": [0.0], "rigth": [1.0]}}, "no column 'right'; did you mean 'rigth'"),
        ({"cells": [list("abcdef")]}, "floats or integers"),
        ({"cells": [GOOD], "branches": [0, 1]}, "branches has 2 values"),
    ],
)
def test_bad_arguments_are_explained(backend, arguments, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        tailrace.moments(**arguments, backend=backend)

import datetime

import numpy as np
import pyarrow as pa
import pytest
from support.manual import code_blocks

import tailrace

SOURCE = """
#include "row.cuh"

template <typename T>
__global__ void spread(const T* __restrict__ x, const float2* pair, const bool* flag,
                       const int* day, unsigned char shift, bool negate, T* three, int* next_day,
                       bool* is_odd, int rows) {
  const int i = row();
  if (i >= rows) return;
  for (int k = 0; k < WIDTH; ++k) three[WIDTH * i + k] = (negate ? -x[i] : x[i]) + k * pair[i].y;
  next_day[i] = day[i] + shift;
  if (flag[i]) is_odd[i] = true;
}

__global__ void scale(const double* x, int by, double* out, long long rows) {
  if (row() < rows) out[row()] = by * x[row()];
}

__global__ void in_place(double* x, int by, double* out, long long rows) {}

__global__ void pairs(const float2* x, int by, double* out, long long rows) {}

__device__ int launches;
__global__ void count(int* out, long long rows) { if (!row()) *out = ++launches; }
"""
SCALE = {"name": "scale", "inputs": "x", "arguments": 2, "outputs": {"y": "float64"}}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "row.cuh").write_text(
        "#ifndef WIDTH\n#define WIDTH 1\n#endif\n"
        "__device__ int row() { return blockIdx.x * blockDim.x + threadIdx.x; }"
    )
    (tmp_path / "mine.cu").write_text(SOURCE)
    return tmp_path / "mine.cu"


def test_the_manuals_job(tmp_path, client, backend):
    (tmp_path / "speed.cu").write_text(*code_blocks("device.md", "cuda"))
    (tmp_path / "job.yaml").write_text(*code_blocks("device.md", "yaml"))
    (tmp_path / "runs.csv").write_text("metres,seconds\n100,12.5\n400.0,\n1500,300\n")
    result = tailrace.run(tmp_path / "job.yaml", client, overrides={"cluster.backend": backend})
    assert result.to_arrow()["km_per_hour"].to_pylist() == [28.8, None, 18]
    traced = [(k["stage"], k["length"]) for k in result.report["kernels"] if k["name"] == "speed"]
    assert traced == [("kernel", 3)]


def test_every_kind_of_column(source, write, client, backend):
    n, start = np.arange(1000), datetime.date(2020, 1, 1)
    columns = {
        "x": pa.array(n, pa.int16(), mask=n % 7 == 0),
        "pair": pa.array([[0, k % 5] for k in n], pa.list_(pa.float32(), 2)),
        "flag": pa.array(n % 2 == 1, mask=n % 11 == 0),
        "day": [start + datetime.timedelta(k) for k in range(1000)],
    }
    outputs = {"three": "int16[3]", "day": "date32", "is_odd": "bool"}
    rows = tailrace.scan(write(columns), client=client, backend=backend, partition_rows=300)
    options = {
        "arguments": [200, True],
        "template": np.int16,
        "constants": {"WIDTH": 3},
        "block": 96,
    }
    found = rows.filter("day > '2021-01-01'").kernel(
        source, "spread", list(columns), outputs, **options
    )
    assert found.schema.names == [*columns, "three", "is_odd"]
    assert found.select(list(outputs)).to_arrow().to_pylist() == [
        {
            "three": [-k + j * (k % 5) for j in range(3)],
            "day": start + datetime.timedelta(k + 200),
            "is_odd": k % 2 == 1,
        }
        if k % 7 and k % 11
        else dict.fromkeys(outputs)
        for k in range(367, 1000)
    ]


def test_a_replaced_column_is_not_pruned_and_no_rows_are_fine(source, write, client, backend):
    rows = tailrace.scan(write({"x": [1.0, 2.0]}), client=client, backend=backend)
    doubled = rows.kernel(source, **SCALE | {"outputs": {"x": "double"}})
    assert doubled.filter("x > 3").to_arrow().to_pydict() == {"x": [4.0]}
    assert rows.filter("x < 0").kernel(source, **SCALE).to_arrow().to_pydict() == {"x": [], "y": []}


def test_it_is_loaded_once_on_each_worker(source, client, backend):
    rows = tailrace.scan({"x": np.arange(12)}, client=client, backend=backend, partition_rows=1)
    counted = rows.kernel(
        source,
        "count",
        [],
        {"n": "int32"},
        constants={backend.upper() + "_RUN": 1, "P": 1, "size": 2},
    ).to_arrow()
    assert counted["n"].to_pylist().count(1) <= len(client.nthreads())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"inputs": "single"},
            r"1 of scale is const double\*, but column 'single' of float needs const float\*",
        ),
        ({"outputs": {"y": "int64"}}, r"parameter 3 .* needs long long\*"),
        ({"name": "in_place"}, r"is double\*, but .* needs const double\*"),
        ({"name": "pairs", "inputs": "ints"}, r"is const float\[2\]\*, but .* needs const int\*"),
        ({"name": "spread"}, "is a template"),
        ({"arguments": 2.5}, "parameter 2 of scale is int, but the argument is 2.5"),
        ({"arguments": 2**31}, "but the argument is 2147483648"),
        ({"arguments": []}, "scale has 4 parameters, but the step gives it 1 inputs, 0 arguments"),
        ({"arguments": "1); evil("}, "must be a number"),
        ({"inputs": "text"}, "column 'text' is string"),
        ({"inputs": "xx"}, "did you mean 'x'"),
        ({"outputs": {"y": "string"}}, "not a type that a kernel can write"),
        ({"name": "absent"}, "no kernel 'absent'"),
        ({"name": "scale) //"}, "identifier"),
    ],
)
def test_a_mistake_is_named(source, cluster_clients, kernel_backend, changes, message):
    columns = {"x": [1.0], "single": np.float32([1]), "text": ["a"], "ints": np.int32([[1, 2]])}
    client = cluster_clients(kernel_backend == "cuda")
    rows = tailrace.scan(columns, client=client, backend=kernel_backend)
    with pytest.raises(tailrace.TailraceError, match=message):
        rows.kernel(source, **SCALE | changes).to_arrow()


def test_changed_source_is_not_resumed_and_its_errors_have_lines(
    source, write, tmp_path, cluster_clients
):
    rows = tailrace.scan(write({"x": [1.0]}), client=cluster_clients(False), backend="emulate")
    rows.kernel(source, **SCALE).write(tmp_path / "out")
    (tmp_path / "row.cuh").write_text("\n__device__ int row() { return missing; }")
    with pytest.raises(tailrace.TailraceError, match=r"the code of steps\.0\.kernel has changed"):
        rows.kernel(source, **SCALE).write(tmp_path / "out", resume=True)
    with pytest.raises(tailrace.TailraceError, match=r"row\.cuh:2.*missing"):
        rows.kernel(source, **SCALE).to_arrow()

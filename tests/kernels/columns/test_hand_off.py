import ctypes
import gc
import importlib.util
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from nanoarrow.device import c_device_array
from support.compare import assert_same

import tailrace
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.runtime.backends import device_for

ROWS = 1003
NUMBERS = np.arange(ROWS) * 1.5
SOME = np.arange(ROWS) % 5 == 0
VECTORS = np.arange(ROWS * 4, dtype="f4").reshape(ROWS, 4)
COLUMNS = {
    "price": NUMBERS,
    "count": pa.array(np.arange(ROWS, dtype="i2"), mask=SOME),
    "flag": SOME,
    "maybe": pa.array(np.arange(ROWS) % 2 == 0, mask=SOME),
    "day": pa.array(np.arange(ROWS, dtype="i4"), pa.date32()),
    "vector": pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 4),
    "holes": pa.array(
        [None if k % 5 == 0 else [k, None] for k in range(ROWS)], pa.list_(pa.int64(), 2)
    ),
    "text": [None if k % 5 == 0 else f"row {k % 3}" for k in range(ROWS)],
    "pairs": [[{"n": k, "s": "x"}] * (k % 3) for k in range(ROWS)],
    "nothing": pa.nulls(ROWS),
}


@pytest.fixture
def path(write):
    return write(COLUMNS)


@pytest.fixture
def table(path, backend):
    return tailrace.read(path, backend=backend)


def as_numpy(column):
    if column.__dlpack_device__()[0] == 1:
        return np.from_dlpack(column)
    import cupy

    return cupy.from_dlpack(column).get()


def test_columns_become_tensors(table):
    np.testing.assert_array_equal(as_numpy(table["price"]), NUMBERS, strict=True)
    np.testing.assert_array_equal(as_numpy(table["vector"]), VECTORS, strict=True)
    np.testing.assert_array_equal(as_numpy(table["flag"]), SOME, strict=True)
    np.testing.assert_array_equal(as_numpy(table["day"]), np.arange(ROWS, dtype="i4"), strict=True)


def test_nulls_are_refused_until_they_are_filled(table):
    rows = np.arange(ROWS)
    expected = {
        "count": (-1, np.where(SOME, -1, rows)),
        "maybe": (True, SOME | (rows % 2 == 0)),
        "holes": (7, np.column_stack([np.where(SOME, 7, rows), np.full(ROWS, 7)])),
    }
    for name, (fill, values) in expected.items():
        with pytest.raises(tailrace.TailraceError, match=r"201 nulls.*fill_null"):
            as_numpy(table[name])
        np.testing.assert_array_equal(as_numpy(table[name].fill_null(fill)), values)
    for fill in (0.5, 2**15, np.nan, "0"):
        with pytest.raises(tailrace.TailraceError, match="int16 cannot hold"):
            table["count"].fill_null(fill)
    with pytest.raises(tailrace.TailraceError, match="string is no tensor"):
        as_numpy(table["text"])


def test_host_capsules(table):
    expected = pa.table(COLUMNS)
    assert_same(pa.RecordBatchReader.from_stream(table).read_all(), expected)
    batch = pa.RecordBatch._import_from_c_capsule(*table.__arrow_c_array__())
    assert_same(pa.table(batch), expected)
    assert (
        pa.Array._import_from_c_capsule(*table["text"].__arrow_c_array__()).to_pylist()
        == COLUMNS["text"]
    )
    assert pa.schema(table) == expected.schema
    assert_same(pa.table(table), expected)
    if table.backend != "cuda":
        assert pa.array(table["count"], pa.int64()).equals(COLUMNS["count"].cast(pa.int64()))


def rebuilt(exported, kind, copy):
    """An Arrow array from only the addresses and counts that nanoarrow found in the C struct."""
    children = [rebuilt(c, kind.field(k).type, copy) for k, c in enumerate(exported.children)]
    length, addresses = exported.length, exported.buffers
    sizes = [-(-length // 8)]
    if pa.types.is_string(kind) or pa.types.is_list(kind):
        sizes += [4 * length + 4, int.from_bytes(copy(addresses[1] + 4 * length, 4), "little")]
    elif len(addresses) == 2:
        sizes.append(-(-length * kind.bit_width // 8))
    buffers = [
        pa.py_buffer(copy(a, n)) if a else None for a, n in zip(addresses, sizes, strict=False)
    ]
    return pa.Array.from_buffers(kind, length, buffers or [None], exported.null_count, 0, children)


def copy_from_gpu(address, size):
    import cupy

    host = np.empty(size, np.uint8)
    cupy.cuda.runtime.memcpy(host.ctypes.data, address, size, cupy.cuda.runtime.memcpyDeviceToHost)
    return host.tobytes()


def test_nanoarrow_takes_the_c_device_export_after_the_table_is_gone(path, backend):
    table = tailrace.read(path, backend=backend)
    exported = c_device_array(table)
    del table
    gc.collect()
    tailrace.read(path, rows=slice(3, None), backend=backend)  # would reuse freed memory
    assert exported.device_type_id == (2 if backend == "cuda" else 1)
    copy = copy_from_gpu if backend == "cuda" else ctypes.string_at
    array = rebuilt(
        exported.array,
        pa.DataType._import_from_c_capsule(exported.schema.__arrow_c_schema__()),
        copy,
    )
    assert_same(pa.Table.from_struct_array(array), pa.table(COLUMNS))


def test_pyarrow_shares_the_memory_and_releases_it(path):
    table = tailrace.read(path, backend="emulate", dictionaries=True)
    address = table["price"].buffers[1].ctypes.data
    watched = [
        weakref.ref(b) for b in (table["price"].buffers[1], table["text"].dictionary.buffers[2])
    ]
    batch = pa.RecordBatch._import_from_c_device_capsule(*table.__arrow_c_device_array__())
    del table
    gc.collect()
    assert batch["price"].buffers()[1].address == address
    assert batch["text"].to_pylist() == COLUMNS["text"]
    assert all(buffer() is not None for buffer in watched)
    del batch
    assert all(buffer() is None for buffer in watched)


def test_a_capsule_that_nobody_takes_is_released_even_during_an_exception(path, kernel_backend):
    column = tailrace.read(path, backend=kernel_backend)["pairs"]
    watched = weakref.ref(column.children[0].children[0].buffers[1])
    with pytest.raises(ZeroDivisionError):
        print(column.__arrow_c_device_array__(), 1 / 0)
    del column
    gc.collect()
    assert watched() is None


def test_no_device_memory_waits_for_the_garbage_collector(path, device, dispatch, monkeypatch):
    allocated, allocate = [], device._allocate

    def watched(*arguments):
        array = allocate(*arguments)
        allocated.append(weakref.ref(array))
        return array

    monkeypatch.setattr(device, "_allocate", watched)
    gc.disable()
    try:
        tailrace.read(path, backend=device.backend, dispatch=dispatch)
        assert allocated
        assert [array for array in allocated if array() is not None] == []
    finally:
        gc.enable()


def test_upload_round_trips_slices_and_chunks(backend):
    whole = pa.table(COLUMNS | {"coded": pa.array(COLUMNS["text"]).dictionary_encode()})
    for part in (whole[3:], pa.concat_tables([whole[9:20], whole[501:]]), whole[:0]):
        assert_same(Table.from_arrow(device_for(backend), part), part)


@pytest.mark.gpu
def test_cupy_and_torch_share_the_memory_and_outlive_the_table(path):
    import cupy

    torch = pytest.importorskip("torch")
    table = tailrace.read(path, backend="cuda")
    addresses = [
        table["price"].buffers[1].data.ptr,
        table["vector"].children[0].buffers[1].data.ptr,
    ]
    prices, vectors = cupy.asarray(table["price"]), torch.from_dlpack(table["vector"])
    assert [prices.data.ptr, vectors.data_ptr()] == addresses
    del table
    gc.collect()
    tailrace.read(path, rows=slice(3, None), backend="cuda")
    np.testing.assert_array_equal(prices.get(), NUMBERS)
    np.testing.assert_array_equal(vectors.cpu().numpy(), VECTORS)


SLOW_FILL = """extern "C" __global__ void fill(int* x) {
  for (const long long start = clock64(); clock64() - start < 200000000;) {}
  x[threadIdx.x] = 42;
}"""


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["dlpack", "array_interface", "arrow"])
def test_a_consumer_on_another_stream_waits_for_the_producer(route):
    import cupy

    from tailrace.kernels.columns.arrow_device import ArrowDeviceArray

    device = tailrace.device()
    kernel = device.compile(SLOW_FILL).kernel("fill")
    with cupy.cuda.Stream(non_blocking=True):
        data = device.zeros(128)
        kernel.launch(data, grid=1, block=32)
        column = DeviceColumn(device, pa.int32(), 32, [None, data])
    consumer = cupy.cuda.Stream(non_blocking=True)
    if route == "arrow":
        _, capsule = column.__arrow_c_device_array__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(
            capsule, b"arrow_device_array"
        )
        event = ctypes.c_void_p.from_address(ArrowDeviceArray.from_address(address).sync_event)
        cupy.cuda.runtime.streamWaitEvent(consumer.ptr, event.value)
    with consumer:
        taken = {"dlpack": cupy.from_dlpack, "array_interface": cupy.asarray}.get(route)
        values = taken(column) if taken else data.view(np.int32)
        assert values.get().tolist() == [42] * 32


@pytest.mark.gpu
def test_to_cudf_goes_through_the_c_device_interface(path, monkeypatch):
    table = tailrace.read(path, ["price", "pairs"], backend="cuda")
    if importlib.util.find_spec("cudf"):
        assert table.to_cudf().to_arrow().to_pydict() == table.to_arrow().to_pydict()
        return
    with pytest.raises(tailrace.TailraceError, match="needs the cudf"):
        table.to_cudf()
    # Stand-ins that record what cuDF would be given.
    frame = SimpleNamespace(from_pylibcudf=lambda *given: given)
    monkeypatch.setitem(sys.modules, "cudf", SimpleNamespace(DataFrame=frame))
    monkeypatch.setitem(
        sys.modules, "pylibcudf", SimpleNamespace(Table=SimpleNamespace(from_arrow=c_device_array))
    )
    exported, metadata = table.to_cudf()
    assert (exported.device_type_id, exported.array.length) == (2, ROWS)
    assert metadata == {
        "columns": ["price", "pairs"],
        "child_names": {"price": {}, "pairs": {"offsets": {}, "item": {"n": {}, "s": {}}}},
    }

"""A column: Arrow buffers on a device or, on the `cpu` backend, a PyArrow array."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns import bitmaps, tensors
from tailrace.kernels.columns.types import storage_type, with_large_offsets
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.streams import Stream


class Column(ABC):
    """One column of a table, as `table[name]` returns it. The constructor is not public.

    `type` is its Arrow type, and `len(column)` its length. PyTorch and CuPy take it without a copy,
    as in `torch.from_dlpack(column)` and `cupy.asarray(column)`. Tailrace never changes it, but
    writing to such a tensor does, since they share their memory.

    >>> column = tailrace.scan({"x": [1, None, 3]}, executor="local").gather()["x"]
    >>> len(column), str(column.type)
    (3, 'int64')
    """

    type: pa.DataType
    device: Device | None

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def null_count(self) -> int:
        """The number of values that are null.

        >>> column.null_count
        1
        """

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def to_arrow(self) -> pa.Array:
        """Returns the values as a PyArrow array, which copies them from a device to host memory.

        >>> column.to_arrow().to_pylist()
        [1, None, 3]
        """

    @abstractmethod
    def fill_null(self, value: float) -> Column:
        """Returns a copy that has `value` in place of each null, so that it can become a tensor.

        The column must hold numbers, bools or fixed-size lists of them.

        >>> column.fill_null(0).to_arrow().to_pylist()
        [1, 0, 3]
        """

    @abstractmethod
    def __arrow_c_device_array__(
        self, requested_schema: object = None, **kwargs: object
    ) -> tuple[object, object]: ...

    @abstractmethod
    def tensor(self) -> Any:
        """The values as a CuPy or NumPy array that is ready on the current stream."""

    def __repr__(self) -> str:
        backend = self.device.backend if self.device else "cpu"
        return f"<tailrace Column: {len(self):,} values of {self.type} on {backend}>"

    def __iter__(self) -> Iterator[Any]:
        # pandas takes anything without this method for a single value, and repeats it in each row.
        yield from self.to_arrow().to_pylist()

    def __arrow_c_schema__(self) -> object:
        return self.type.__arrow_c_schema__()

    def __arrow_c_array__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_array__(requested_schema)

    def __dlpack__(self, **options: Any) -> object:
        return self.tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device and self._on_gpu:
            return tensors.DEVICE_CUDA, self.device.ordinal
        return tensors.DEVICE_CPU, 0

    @property
    def __cuda_array_interface__(self) -> Any:
        if not self._on_gpu:
            raise AttributeError("only columns of the cuda backend have __cuda_array_interface__")
        return self.tensor().__cuda_array_interface__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self._on_gpu:
            raise UsageError("the column is on the GPU: use cupy.asarray, or copy it by to_arrow()")
        return np.asarray(self.tensor(), dtype, copy=copy)

    @property
    def _on_gpu(self) -> bool:
        return self.device is not None and self.device.backend == "cuda"


class DeviceColumn(Column):
    """`buffers` are bytes in Arrow's order, validity first, and begin at row 0."""

    device: Device

    def __init__(
        self,
        device: Device,
        arrow_type: pa.DataType,
        length: int,
        buffers: Sequence[DeviceArray | None],
        children: Sequence[DeviceColumn] = (),
        dictionary: DeviceColumn | None = None,
        stream: Stream | None = None,  # the one that writes it; by default the current one
    ) -> None:
        self.device = device
        self.type = arrow_type
        self.buffers = tuple(buffers)
        self.children = tuple(children)
        self.dictionary = dictionary
        self._length = length
        self._stream = stream or device.current_stream()

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> Any:
        raise UsageError("a column on a device cannot be pickled; call to_arrow() first")

    @property
    def validity(self) -> DeviceArray | None:
        return self.buffers[0] if self.buffers else None

    @functools.cached_property
    def null_count(self) -> int:
        if pa.types.is_null(self.type):
            return len(self)
        if self.validity is None:
            return 0
        self.wait()
        return len(self) - bitmaps.count_set(self.device, self.validity, len(self))

    @property
    def nbytes(self) -> int:
        nested = [*self.children, *([] if self.dictionary is None else [self.dictionary])]
        return sum(part.nbytes for part in (*self.buffers, *nested) if part is not None)

    def wait(self) -> None:
        """Order the current stream after the one that is writing this column."""
        self.device.current_stream().wait(self._stream)

    def with_validity(self, validity: DeviceArray | None) -> DeviceColumn:
        buffers = (validity, *self.buffers[1:]) if self.buffers else ()
        return DeviceColumn(
            self.device, self.type, len(self), buffers, self.children, self.dictionary
        )

    def to_arrow(self) -> pa.Array:
        self.wait()
        buffers = [
            None if buffer is None else pa.py_buffer(self.device.download(buffer))
            for buffer in self.buffers
        ]
        if self.dictionary is not None:
            values = self.dictionary.to_arrow()
            return pa.DictionaryArray.from_buffers(self.type, len(self), buffers, values)
        children = [child.to_arrow() for child in self.children]
        storage = storage_type(self.type)
        array = pa.Array.from_buffers(storage, len(self), buffers or [None], children=children)
        return array if storage is self.type else pa.ExtensionArray.from_storage(self.type, array)

    def fill_null(self, value: float) -> DeviceColumn:
        self.wait()
        return self._filled(tensors.fill_value(self.type, value), None, 1)

    def _filled(self, value: np.generic, outer: DeviceArray | None, repeat: int) -> DeviceColumn:
        """`outer` is the validity of the enclosing lists, each of which spans `repeat` rows."""
        validity = bitmaps.intersect(self.device, len(self), self.validity, outer, repeat)
        if self.children:
            child = self.children[0]._filled(value, validity, storage_type(self.type).list_size)
            return DeviceColumn(self.device, self.type, len(self), [None], [child])
        data = self.buffers[1]
        if validity is not None:
            data = bitmaps.fill_unset(self.device, data, validity, len(self), value)
        return DeviceColumn(self.device, self.type, len(self), [None, data])

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **kwargs: object
    ) -> tuple[object, object]:
        from tailrace.kernels.columns.arrow_device import export

        if requested_schema is not None and not self._on_gpu:
            on_host = HostColumn(pa.chunked_array([self.to_arrow()]))
            return on_host.__arrow_c_device_array__(requested_schema, **kwargs)
        return export(self, kwargs)

    def tensor(self) -> Any:
        dtype, inner_shape = tensors.element_layout(self.type)
        level = self
        for _ in inner_shape:
            tensors.refuse_nulls(level.null_count)
            level = level.children[0]
        tensors.refuse_nulls(level.null_count)
        self.wait()
        data = level._unpacked if dtype == np.bool_ else level.buffers[1]
        assert data is not None
        return data[: len(level) * dtype.itemsize].view(dtype).reshape(len(self), *inner_shape)

    @functools.cached_property
    def _unpacked(self) -> DeviceArray:
        """Kept, because `__cuda_array_interface__` lends a pointer without an owner."""
        unpacked = bitmaps.unpack(self.device, self.buffers[1], len(self))
        self.device.synchronize()
        return unpacked


class HostColumn(Column):
    device = None

    def __init__(self, chunks: pa.ChunkedArray) -> None:
        if storage_type(chunks.type).num_fields and any(map(_is_mistaken, chunks.chunks)):
            chunks = pa.chunked_array([pa.concat_arrays([chunk]) for chunk in chunks.chunks])
        self.chunks = chunks
        self.type = chunks.type

    def __len__(self) -> int:
        return len(self.chunks)

    @property
    def null_count(self) -> int:
        return int(self.chunks.null_count)

    @property
    def nbytes(self) -> int:
        return int(self.chunks.get_total_buffer_size())

    def to_arrow(self) -> pa.Array:
        if self.chunks.num_chunks != 1:
            self.chunks = pa.chunked_array([one_array(self.chunks)])
            self.type = self.chunks.type
        return self.chunks.chunk(0)

    def __dlpack__(self, **options: Any) -> object:
        """A copy, because Arrow's memory must not change and PyTorch ignores "read-only"."""
        tensor = self.tensor()
        is_shared = not tensor.flags.writeable and options.get("copy") is None
        return (tensor.copy() if is_shared else tensor).__dlpack__(**options)

    def fill_null(self, value: float) -> HostColumn:
        filled = _filled(self.to_arrow(), tensors.fill_value(self.type, value), False)
        return HostColumn(pa.chunked_array([filled]))

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **kwargs: object
    ) -> tuple[object, object]:
        schema, array = self.to_arrow().__arrow_c_device_array__(requested_schema, **kwargs)
        return schema, array

    def tensor(self) -> Any:
        dtype, inner_shape = tensors.element_layout(self.type)
        level = _storage(self.to_arrow())
        for _ in inner_shape:
            tensors.refuse_nulls(level.null_count)
            level = _storage(level.flatten())
        tensors.refuse_nulls(level.null_count)
        return _numbers(level, dtype).reshape(len(self), *inner_shape)


def numeric_column(device: Device | None, array: Any) -> Column:
    """A column without nulls over a contiguous array: the device's or, without one, NumPy's."""
    if device is None:
        return HostColumn(pa.chunked_array([array]))
    arrow_type = pa.from_numpy_dtype(array.dtype)
    return DeviceColumn(device, arrow_type, len(array), [None, array.view(np.uint8)])


def one_array(chunks: pa.ChunkedArray) -> pa.Array:
    """The chunks end to end, with 64-bit offsets if 32 bits cannot reach."""
    if not chunks.num_chunks:
        return pa.nulls(0, chunks.type)
    try:
        return pa.concat_arrays(chunks.chunks)
    except pa.ArrowInvalid:
        return pa.concat_arrays(chunks.cast(with_large_offsets(chunks.type)).chunks)


def _is_mistaken(array: pa.Array) -> bool:
    """PyArrow takes and filters the wrong rows of sliced fixed-size lists of fixed-size lists."""
    array = _storage(array)
    if pa.types.is_struct(array.type):
        return any(_is_mistaken(array.field(k)) for k in range(array.type.num_fields))
    if array.type.num_fields != 1 or pa.types.is_union(array.type):
        return False
    items = _storage(array.values)
    is_nested = all(pa.types.is_fixed_size_list(level.type) for level in (array, items))
    return bool(is_nested and (array.offset or items.offset)) or _is_mistaken(items)


def _storage(array: pa.Array) -> pa.Array:
    return getattr(array, "storage", array)


def _numbers(array: pa.Array, dtype: np.dtype[Any]) -> Any:
    """A flat array's values, with arbitrary ones for its nulls."""
    if dtype == np.bool_:
        return array.fill_null(False).to_numpy(zero_copy_only=False)
    return np.frombuffer(array.buffers()[1] or b"", dtype)[array.offset :][: len(array)]


def _filled(array: pa.Array, value: np.generic, outer_nulls: Any) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        storage = _filled(array.storage, value, outer_nulls)
        return pa.ExtensionArray.from_storage(array.type, storage)
    nulls = pc.is_null(array).to_numpy(zero_copy_only=False) | outer_nulls
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        items = array.values.slice(array.offset * size, len(array) * size)
        filled = _filled(items, value, np.repeat(nulls, size))
        return pa.Array.from_buffers(array.type, len(array), [None], children=[filled])
    return pa.array(np.where(nulls, value, _numbers(array, value.dtype))).view(array.type)

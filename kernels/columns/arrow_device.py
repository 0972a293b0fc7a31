"""Export through the Arrow C Device interface, without a copy.

Each C struct has a Python owner that keeps its buffers alive, and holds one reference to it. The
release callback and the capsule's destructor only drop references. They are compiled, because a
ctypes callback that runs while an exception is propagating would destroy that exception.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

import numba
from numba import types

from tailrace.kernels.columns import tensors
from tailrace.kernels.columns.column import DeviceColumn

_CAPSULE_NAME = b"arrow_device_array"


class ArrowArray(ctypes.Structure):
    _fields_ = (
        ("length", ctypes.c_int64),
        ("null_count", ctypes.c_int64),
        ("offset", ctypes.c_int64),
        ("n_buffers", ctypes.c_int64),
        ("n_children", ctypes.c_int64),
        ("buffers", ctypes.c_void_p),
        ("children", ctypes.c_void_p),
        ("dictionary", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        ("private_data", ctypes.c_void_p),
    )


class ArrowDeviceArray(ctypes.Structure):
    _fields_ = (
        ("array", ArrowArray),
        ("device_id", ctypes.c_int64),
        ("device_type", ctypes.c_int32),
        ("sync_event", ctypes.c_void_p),
        ("reserved", ctypes.c_int64 * 3),
    )


_RELEASE = ArrowArray.release.offset // 8
_OWNER = ArrowArray.private_data.offset // 8
_is_initialized = types.ExternalFunction("Py_IsInitialized", types.intc())
_take_gil = types.ExternalFunction("PyGILState_Ensure", types.intc())
_drop_gil = types.ExternalFunction("PyGILState_Release", types.void(types.intc))
_drop_reference = types.ExternalFunction("Py_DecRef", types.void(types.intp))
_capsule_owner = types.ExternalFunction("PyCapsule_GetContext", types.intp(types.intp))


@numba.cfunc("void(CPointer(intp))", cache=True)  # type: ignore[untyped-decorator]
def _release(array: Any) -> None:
    owner = array[_OWNER]
    array[_RELEASE] = 0
    if _is_initialized():
        state = _take_gil()
        _drop_reference(owner)
        _drop_gil(state)


@numba.cfunc("void(intp)", cache=True)  # type: ignore[untyped-decorator]
def _destroy_capsule(capsule: int) -> None:
    _drop_reference(_capsule_owner(capsule))


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_add_reference = _python_api("Py_IncRef", None, ctypes.py_object)
_new_capsule = _python_api(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
_set_context = _python_api("PyCapsule_SetContext", ctypes.c_int, ctypes.py_object, ctypes.py_object)
# A capsule keeps only a pointer to its name, and may outlive this module.
_add_reference(_CAPSULE_NAME)


class _Slot:
    """The memory of one exported struct, which is released here unless a consumer moved it out."""

    _call_release = staticmethod(_release.ctypes)

    def __init__(self, column: DeviceColumn) -> None:
        self.struct = ArrowDeviceArray()
        self.address = ctypes.addressof(self.struct)
        self._pointer = ctypes.cast(self.address, ctypes.POINTER(ctypes.c_ssize_t))
        children = [_Slot(child) for child in column.children]
        dictionary = None if column.dictionary is None else _Slot(column.dictionary)
        addresses = [None if b is None else column.device.address(b) for b in column.buffers]
        buffer_list = (ctypes.c_void_p * len(addresses))(*addresses)
        child_list = (ctypes.c_void_p * len(children))(*(child.address for child in children))
        array = self.struct.array
        array.length = len(column)
        array.null_count = column.null_count
        array.n_buffers, array.buffers = len(addresses), ctypes.addressof(buffer_list)
        array.n_children, array.children = len(children), ctypes.addressof(child_list)
        array.dictionary = dictionary and dictionary.address
        owner = [column.buffers, children, dictionary, buffer_list, child_list]
        _add_reference(owner)
        array.private_data, array.release = id(owner), _release.address

    def keep_until_released(self, item: object) -> None:
        ctypes.cast(self.struct.array.private_data, ctypes.py_object).value.append(item)

    def __del__(self) -> None:
        if self.struct.array.release:
            self._call_release(self._pointer)


def export(column: DeviceColumn, options: Mapping[str, object]) -> tuple[object, object]:
    """Returns the capsules of a column's schema and array, for `__arrow_c_device_array__`."""
    if unknown := [name for name, value in options.items() if value is not None]:
        raise NotImplementedError(f"unsupported arguments: {unknown}")
    column.wait()
    slot = _Slot(column)
    struct = slot.struct
    struct.device_type, struct.device_id = tensors.DEVICE_CPU, -1
    if column.device.backend == "cuda":
        event: Any = column.device.current_stream().record()
        handle = ctypes.c_void_p(event.ptr)
        slot.keep_until_released((event, handle))
        struct.device_type, struct.device_id = tensors.DEVICE_CUDA, column.device.ordinal
        struct.sync_event = ctypes.addressof(handle)
    capsule = _new_capsule(slot.address, _CAPSULE_NAME, _destroy_capsule.address)
    _add_reference(slot)
    _set_context(capsule, slot)
    return column.type.__arrow_c_schema__(), capsule

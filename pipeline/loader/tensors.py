"""Batches as dicts of PyTorch tensors. A run of batches is converted at once, and then split."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.tensors import element_layout
from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.runtime.streams import Stream
from tailrace.pipeline.loader.lists import holds_lists, is_ragged, items_of, offsets_and_items
from tailrace.pipeline.loader.vocabulary import Coder, Words, has_text, is_text

if TYPE_CHECKING:
    from tailrace.kernels.runtime.cuda.device import CudaDevice

_SUFFIXES = {"pad": "_mask", "offsets": "_offsets"}
# One long list can make a batch far larger than its rows are. Beyond this, each is padded alone.
_MOST_PADDED_BYTES = 256 << 20


class TorchBatches:
    """Turns tables into tensors. `dtypes` is one type for all floats, or types by column."""

    def __init__(self, ragged: str, dtypes: str | Mapping[str, str] | None) -> None:
        try:
            import torch
        except ImportError as error:
            raise UsageError(f'tensors="torch" needs PyTorch: {error}') from None
        self._torch, self._ragged, self._dtypes = torch, ragged, dtypes
        self._coders: dict[str, Coder] = {}

    def check(self, schema: pa.Schema, with_vocabulary: Sequence[str]) -> None:
        """Refuses columns that cannot be tensors, and options that name the wrong columns."""
        names, by_name = Names(schema.names), self._dtypes
        for field in schema:
            kind = storage_type(field.type).value_type if is_ragged(field.type) else field.type
            if not has_text(field.type):
                _require_numbers(field, kind)
            if (
                is_ragged(field.type)
                and (key := field.name + _SUFFIXES[self._ragged]) in schema.names
            ):
                raise UsageError(
                    f"the lists of {field.name!r} need the key {key!r}; rename that column"
                )
        for option, given in (("vocabularies", with_vocabulary), ("dtypes", by_name)):
            for name in () if given is None or isinstance(given, str) else given:
                field = schema.field(names.index(name, f"{option}: the data set"))
                if field.name != name:
                    raise UsageError(f"{option}: the column {name!r} is spelt {field.name!r}")
                if has_text(field.type) != (option == "vocabularies"):
                    raise UsageError(f"{option} cannot apply to {name!r}, a column of {field.type}")

    def use_vocabularies(self, device: Device | None, vocabularies: Mapping[str, Words]) -> None:
        self._coders = {name: Coder(device, words) for name, words in vocabularies.items()}
        if device:
            device.synchronize()  # the batches may be made on any stream

    def stream(self, device: Device) -> Stream:
        """PyTorch's current stream. A tensor's memory is safely reused only on its own stream."""
        if device.backend != "cuda":
            return device.current_stream()
        streams, own = device.arrays.cuda.Stream, self._torch.cuda.current_stream(device.ordinal)
        if not own.cuda_stream:
            return cast("CudaDevice", device).default_stream
        return device.resolve(streams.from_external(own))

    def cut(self, table: Table, batch_rows: int) -> Iterable[dict[str, Any]]:
        """Batches of `batch_rows` rows each, which divides the table's. No rows give one batch."""
        count, parts = len(table) // batch_rows if batch_rows else 1, dict[str, Iterable[Any]]()
        for name, column in zip(table.column_names, table.columns, strict=True):
            try:
                if is_ragged(column.type):
                    offsets, items = offsets_and_items(column)
                    split = self._padded if self._ragged == "pad" else self._with_offsets
                    bounds = self._torch.from_dlpack(offsets).long()
                    pair = split(bounds, self._tensor(name, items), count, batch_rows)
                    parts[name], parts[name + _SUFFIXES[self._ragged]] = pair
                else:
                    parts[name] = self._tensor(name, column).split([batch_rows] * count)
            except DataError as error:
                raise DataError(f"column {name!r}: {error}") from None
        return (dict(zip(parts, own, strict=True)) for own in zip(*parts.values(), strict=True))

    def _tensor(self, name: str, column: Column) -> Any:
        if is_text(column.type):
            return self._torch.from_dlpack(self._coders[name].codes(column))
        level = column
        while not level.null_count and holds_lists(level.type):
            level = items_of(level)
        if level.null_count and not is_text(level.type):
            raise DataError(
                "it has nulls, which a tensor cannot hold; leave those rows out with filter(), or "
                "replace the nulls with derive() and coalesce"
            )
        if has_text(column.type):
            codes = self._tensor(name, level)
            return codes.view(len(column), storage_type(column.type).list_size)
        tensor = self._torch.from_dlpack(column)
        if isinstance(self._dtypes, str):
            wanted = self._dtypes if tensor.is_floating_point() else None
        else:
            wanted = (self._dtypes or {}).get(name)
        return tensor.to(getattr(self._torch, wanted)) if wanted else tensor

    def _with_offsets(self, offsets: Any, values: Any, count: int, rows: int) -> tuple[Any, Any]:
        by_batch = offsets.unfold(0, rows + 1, max(rows, 1))
        by_batch = by_batch - by_batch[:, :1]
        return values.split(by_batch[:, -1].tolist()), by_batch.contiguous().unbind()

    def _padded(self, offsets: Any, values: Any, count: int, rows: int) -> tuple[Any, Any]:
        """Each batch is padded with zeros, to the length of its own longest list."""
        longest = offsets.diff().view(count, rows).amax(1) if rows else offsets.new_zeros(1)
        widths, item_bytes = longest.tolist(), math.prod(values.shape[1:]) * values.element_size()
        if sum(widths) * rows * (item_bytes + 1) <= _MOST_PADDED_BYTES:
            return self._padded_together(offsets, values, longest, widths, rows)

        def one_by_one(edges: Sequence[int]) -> Iterator[Any]:
            for k, (start, stop) in enumerate(itertools.pairwise(edges)):
                lists = offsets[k * rows : (k + 1) * rows + 1] - start, values[start:stop]
                pair = self._padded_together(*lists, longest[k : k + 1], [widths[k]], rows)
                yield from itertools.chain(*pair)

        # `cut` takes from the two in turn, and so gets a batch's values and then its mask.
        alternating = one_by_one(offsets[::rows].tolist())
        return alternating, alternating

    def _padded_together(
        self, offsets: Any, values: Any, longest: Any, widths: Sequence[int], rows: int
    ) -> tuple[Any, Any]:
        """`longest` has each batch's width as a tensor, and `widths` has the same on the host."""
        torch, lengths, inner = self._torch, offsets.diff(), values.shape[1:]
        room = longest.repeat_interleave(rows)
        sizes, shifts = [rows * width for width in widths], room.cumsum(0) - room - offsets[:-1]
        places = shifts.repeat_interleave(lengths, output_size=len(values))
        places += torch.arange(len(values), device=values.device)
        # PyTorch cannot index most unsigned types, so the values are moved as signed ones.
        bits = getattr(torch, f"int{8 * values.element_size()}")
        padded = values.new_zeros((sum(sizes), *inner), dtype=bits)
        mask = values.new_zeros(sum(sizes), dtype=torch.bool)
        padded[places], mask[places] = values.view(bits), True
        shapes = [(rows, width) for width in widths]
        pieces = zip(padded.view(values.dtype).split(sizes), mask.split(sizes), shapes, strict=True)
        pairs = [(own.view(*shape, *inner), seen.view(shape)) for own, seen, shape in pieces]
        return [own for own, _ in pairs], [seen for _, seen in pairs]


def _require_numbers(field: pa.Field, kind: pa.DataType) -> None:
    try:
        element_layout(kind)
    except UsageError:
        advice = "cast it to DOUBLE with derive()" if "decimal" in str(kind) else "drop it"
        raise UsageError(
            f"column {field.name!r} of {field.type} cannot be a tensor: only numbers, bools, "
            f"dates, times, text and lists of them can; {advice}"
        ) from None

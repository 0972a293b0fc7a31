"""The arguments of `Dataset.loader`, and what a loader's `state_dict` holds."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tailrace.pipeline.job.config import Section
from tailrace.pipeline.job.config.values import as_dtype_name, as_lists

if TYPE_CHECKING:
    import torch

STATE_VERSION = 1
# Products of two such numbers must fit in a kernel's 64 bits.
MOST_STEP_ROWS, MOST_WINDOW_ROWS = 1 << 26, 1 << 36


def _as_int(given: Any) -> Any:
    """NumPy's integers count too."""
    is_integer = isinstance(given, numbers.Integral) and not isinstance(given, bool)
    return int(given) if is_integer else given


def _as_bool(given: Any) -> Any:
    return bool(given) if isinstance(given, np.bool_) else given


def _as_names(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: _type_name(kind) for name, kind in given.items()}
    return given if given is None else _type_name(given)


def _type_name(given: Any) -> str:
    """`torch.float16` and `np.float16` are the same as "float16"."""
    name = str(as_dtype_name(given)).removeprefix("torch.")
    if name not in get_args(FloatType):
        raise ValueError(f"a type must be one of {', '.join(get_args(FloatType))}; got {given!r}")
    return name


def _as_lists(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    return {
        name: words.to_pylist() if hasattr(words, "to_pylist") else as_lists(words)
        for name, words in given.items()
    }


def _without_repeats(vocabularies: dict[str, list[str | None]]) -> Any:
    for name, words in vocabularies.items():
        if len(set(words)) < len(words):
            twice = Counter(words).most_common(1)[0][0]
            raise ValueError(f"the vocabulary of {name!r} lists {twice!r} more than once")
    return vocabularies


Integer = Annotated[int, BeforeValidator(_as_int)]
Flag = Annotated[bool, BeforeValidator(_as_bool)]
Count = Annotated[Integer, Field(ge=0)]
RowCount = Annotated[Integer, Field(ge=0, le=1 << 48)]
Size = Annotated[Integer, Field(ge=1, le=MOST_WINDOW_ROWS)]
FloatType = Literal["bfloat16", "float16", "float32", "float64"]
FloatTypes: TypeAlias = "FloatType | torch.dtype | Mapping[str, FloatType | torch.dtype]"
Vocabularies = Annotated[dict[str, list[str | None]], AfterValidator(_without_repeats)]


class LoaderOptions(Section):
    """docs/training.md describes each."""

    batch_size: Size
    shuffle: Flag
    seed: Integer
    rank: Count | None
    world_size: Size | None
    drop_last: Flag
    window_rows: Size | None
    tensors: Literal["torch"] | None
    ragged: Literal["pad", "offsets"]
    dtypes: Annotated[FloatType | dict[str, FloatType] | None, BeforeValidator(_as_names)]
    vocabularies: Annotated[Vocabularies | None, BeforeValidator(_as_lists)]

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if not self.tensors and (self.dtypes or self.vocabularies or self.ragged != "pad"):
            raise ValueError('ragged, dtypes and vocabularies need tensors="torch"')
        return self


class LoaderState(Section):
    """Where a loader is, with all that decides its order. It is the same on every rank."""

    format_version: Literal[1]
    epoch: Count
    step: Count  # how many of the epoch's batches have been handed over
    seed: Integer
    shuffle: bool
    step_rows: Size  # batch_size * world_size
    data: str  # a hash of the files' names and lengths, and of any steps that decide the rows
    window_rows: Size
    # Each has its file's number, its start and stop there, and the rows that the steps make of it.
    blocks: list[Annotated[list[RowCount], Field(min_length=4, max_length=4)]]
    vocabularies: Vocabularies
    map_schema: str = ""  # in Arrow's IPC format and base64; only a map step needs it

"""The values in a job, in the forms that YAML and people give them."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

EXPONENT_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
PARAMETER = re.compile(r"\$\w+")
_SIZE = re.compile(r"(.*?)(?:([kmgtp])(i?))?b?")


class Section(pydantic.BaseModel):
    """A mapping in a job. It refuses unknown keys, and values of another type."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def as_list(value: object) -> object:
    return list(value) if isinstance(value, list | tuple) else [value]


def as_lists(value: Any) -> object:
    """Turns arrays and tuples into lists, at any depth."""
    if isinstance(value, list | tuple):
        return [as_lists(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def as_number(value: object) -> object:
    """YAML 1.1 takes 1e-05, which is how Python and JSON write it, for text."""
    return float(value) if isinstance(value, str) and EXPONENT_FORM.fullmatch(value) else value


def as_whole(value: object) -> object:
    """1e6 is how people write a million."""
    number = as_number(value)
    return int(number) if isinstance(number, float) and number.is_integer() else value


def or_parameter(value: object, checked: Callable[[object], object]) -> object:
    """Lets `$name` pass in place of a number. `binding.py` later puts the number there."""
    return value if isinstance(value, str) and PARAMETER.fullmatch(value) else checked(value)


def as_dtype_name(value: Any) -> object:
    return np.dtype(value).name if isinstance(value, type | np.dtype) else value


def as_scalar(value: Any) -> object:
    number = as_number(value.item() if isinstance(value, np.generic) else value)
    if not isinstance(number, int | float):
        raise ValueError(f"it must be a number or a truth value; got {value!r}")
    return number


def as_sql(value: object) -> object:
    """YAML reads SQL such as `1` or `true` as a number or a boolean. This makes it text again."""
    return repr(value) if isinstance(value, int | float) else value


def parse_bytes(text: str) -> int:
    """The bytes of a size as Dask spells it, such as "20GB" or "1.5 GiB"; 0 for any other text.

    Dask's own function is not used, because a local run would pay for importing it.
    """
    match = _SIZE.fullmatch(text.replace(" ", "").lower())
    if not match:
        return 0
    number, prefix, is_binary = match.groups("")
    unit: int = (1024 if is_binary else 1000) ** ("kmgtp".index(prefix) + 1 if prefix else 0)
    try:
        return int(float(number or 1) * unit)
    except (OverflowError, ValueError):
        return 0


def distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice")
    return names


PathText = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Real = Annotated[float, BeforeValidator(as_number)]
Whole = Annotated[int, BeforeValidator(as_whole)]
Scalar = Annotated[Any, BeforeValidator(as_scalar)]
Names = Annotated[list[str], Field(min_length=1), AfterValidator(distinct)]
Character = Annotated[str, Field(pattern=r"^[\t -~]$")]
Sql = Annotated[str, BeforeValidator(as_sql)]
# A report has only the keys of these, since the values may be secrets.
StorageOptions = Annotated[
    dict[str, Any], PlainSerializer(lambda options: dict.fromkeys(options, "***"), when_used="json")
]

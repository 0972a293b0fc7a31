"""Remembering what was worked out from a schema, since every partition asks again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import pyarrow as pa

Function = TypeVar("Function", bound=Callable[..., Any])
_KEPT = 256


def cached_plan(function: Function) -> Function:
    """Works like `lru_cache`, but skips the cache for a schema with a user's unhashable type."""
    remembering = functools.lru_cache(_KEPT)(function)
    # Hashing a schema visits every field, so one that was seen lately is known by its identity.
    # An entry holds its arguments, so that no other schema can take their `id`.
    recent: dict[tuple[Any, ...], tuple[Any, tuple[Any, ...]]] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        key = tuple([id(given) if isinstance(given, pa.Schema) else given for given in arguments])
        try:
            if entry := recent.get(key):
                return entry[0]
            hash(arguments)
        except TypeError:
            return function(*arguments)
        found = remembering(*arguments)
        if len(recent) >= _KEPT:
            recent.clear()
        recent[key] = found, arguments
        return found

    return cast(Function, call)

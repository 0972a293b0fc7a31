"""Remembering what was worked out from a schema, since every partition asks again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_plan(function: Function) -> Function:
    """As `lru_cache`, but a schema that cannot be hashed, for a user's own type, goes uncached."""
    remembering = functools.lru_cache(256)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            hash(arguments)
        except TypeError:
            return function(*arguments)
        return remembering(*arguments)

    return cast(Function, call)

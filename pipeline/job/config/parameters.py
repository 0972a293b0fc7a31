"""The keys of a job's `params`."""

from __future__ import annotations

from typing import Annotated, Any, Self, get_args

import pydantic
from pydantic import AfterValidator

from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.job.config.values import Section
from tailrace.pipeline.job.parameter_text import ParameterType, read_as, spell


def _usable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("a name has only letters, digits and _, and does not start with a digit")
    return name


ParameterName = Annotated[str, AfterValidator(_usable_name)]


class ParameterOptions(Section):
    """A value that each run can give: `${name}` in a path, and `$name` in SQL."""

    type: ParameterType = "text"
    """What its values are read as. If this is left out, the default's type, or else text."""
    default: str | None = None
    """Its value if a run gives none; null is SQL's NULL. Without this key, a run must give one."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _default_as_text(cls, value: Any) -> object:
        """A bare value is the default, and no value at all makes a required parameter."""
        if isinstance(value, cls):
            return value
        if isinstance(value, str) and value in get_args(ParameterType):
            raise ValueError(f"write {{type: {value}}} or, for that text, {{default: {value}}}")
        keys = {} if value is None else value if isinstance(value, dict) else {"default": value}
        if keys.get("default") is None:
            return keys
        kind, text = spell(keys["default"])
        return {"type": kind, **keys, "default": text}

    @pydantic.model_validator(mode="after")
    def _default_has_the_type(self) -> Self:
        if self.default is not None:
            read_as(self.type, self.default)
        return self

    @pydantic.field_serializer("default", when_used="json-unless-none")
    def _without_secrets(self, default: str) -> str:
        return without_secrets(default)

    @property
    def is_required(self) -> bool:
        return "default" not in self.model_fields_set

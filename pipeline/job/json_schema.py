"""A JSON Schema of jobs, with which an editor can complete, explain and check their keys.

pydantic describes each model's long form. A validator that runs before the type is checked may
accept shorter forms too, which pydantic cannot see, so the two tables here add them.
"""

from __future__ import annotations

import ast
import inspect
import itertools
from collections.abc import Callable
from typing import Any, TypeAlias, get_args

from pydantic.json_schema import GenerateJsonSchema

from tailrace.pipeline.job import config
from tailrace.pipeline.job.config import job, steps, values
from tailrace.pipeline.job.parameter_text import ParameterType

Schema: TypeAlias = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NULL: Schema = {"type": "null"}
_SCALAR: Schema = {"type": ["string", "number", "boolean"]}
# YAML 1.1 reads 1e6 as text.
_EXPONENT: Schema = {**_TEXT, "pattern": f"^{values.EXPONENT_FORM.pattern}$"}
_PARAMETER: Schema = {**_TEXT, "pattern": f"^{values.PARAMETER.pattern}$"}
_NAME_OR_PAIRS: Schema = {"type": ["string", "object"], "additionalProperties": _TEXT}


def job_schema() -> Schema:
    found = config.Job.model_json_schema(schema_generator=_WithShorthands)
    return {"$schema": _WithShorthands.schema_dialect, **found, "title": "Tailrace job"}


def _either(*forms: Schema) -> Schema:
    return {"anyOf": list(forms)}


def _one_or_list(item: Schema) -> Schema:
    return _either({"type": "array", "items": item, "minItems": 1}, item)


def _only(**keys: Schema) -> Schema:
    """A mapping with exactly those keys."""
    return {"type": "object", "properties": keys, "required": [*keys], "maxProperties": len(keys)}


def _step(long: Schema) -> Schema:
    count = _either({"type": "integer", "minimum": 0}, _EXPONENT, _PARAMETER)
    # A key whose value is null counts as absent, unless it stands alone and takes its defaults.
    one_key = [
        {"required": [name], "properties": {name: {"not": _NULL}}} for name in long["properties"]
    ]
    return _either(
        {**long, "oneOf": one_key},
        {"enum": list(steps.STEPS_WITH_DEFAULTS)},
        *(_only(**{name: _NULL}) for name in steps.STEPS_WITH_DEFAULTS),
        _only(limit=count, offset=count),
    )


def _job(long: Schema) -> Schema:
    sources = [{"required": [key], "properties": {key: {"not": _NULL}}} for key in ("input", "sql")]
    long["properties"]["params"]["propertyNames"] = {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}
    return {**long, "oneOf": sources}


def _parameter(long: Schema) -> Schema:
    described = long["properties"]["default"]["description"]
    long["properties"]["default"] = {**_either(_SCALAR, _NULL), "description": described}
    return _either(long, {**_SCALAR, "not": {"enum": list(get_args(ParameterType))}}, _NULL)


def _with_text_for(key: str) -> Callable[[Schema], Schema]:
    """For a model whose one key may be given bare, and takes more than text only from Python."""

    def widen(long: Schema) -> Schema:
        long["properties"][key] |= _TEXT
        return _either(long, _TEXT)

    return widen


# What a model accepts, given the schema of its long form.
_MODELS: dict[type, Callable[[Schema], Schema]] = {
    config.Job: _job,
    config.ParameterOptions: _parameter,
    config.StepOptions: _step,
    config.MapOptions: _with_text_for("function"),
    config.PredictOptions: _with_text_for("model"),
    config.LimitOptions: lambda long: _either(long, long["properties"]["count"]),
    config.DistinctOptions: lambda long: _either(long, _one_or_list(_TEXT)),
}
# What a `BeforeValidator` accepts, given the schema of the type that it leads to.
_VALUES: dict[Callable[..., Any], Callable[[Schema], Schema]] = {
    values.as_list: lambda long: _either(long, long["items"]),
    values.as_number: lambda long: _either(long, _EXPONENT),
    values.as_whole: lambda long: _either(long, _EXPONENT),
    values.as_scalar: lambda long: _either({"type": ["number", "boolean"]}, _EXPONENT),
    values.as_sql: lambda long: dict(_SCALAR),
    steps.key_pairs: lambda long: _one_or_list(_NAME_OR_PAIRS),
    job.as_input: lambda long: _either(long, _one_or_list(_TEXT)),
}


class _WithShorthands(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Schema:
        """pydantic leaves a bound that follows a validator under its own name, such as `ge`."""
        names = self.ValidationsMapping.numeric
        return {names.get(key, key): item for key, item in super().generate_inner(schema).items()}

    def function_before_schema(self, schema: Any) -> Schema:
        long = super().function_before_schema(schema)
        widen = _VALUES.get(schema["function"]["function"])
        return widen(long) if widen else long

    def function_wrap_schema(self, schema: Any) -> Schema:
        long = super().function_wrap_schema(schema)
        takes_parameter = schema["function"]["function"] is values.or_parameter
        return _either(long, _PARAMETER) if takes_parameter else long

    def model_schema(self, schema: Any) -> Schema:
        long, model = super().model_schema(schema), schema["cls"]
        for key, description in _field_docstrings(model).items():
            long["properties"][key]["description"] = description
        return _MODELS[model](long) if model in _MODELS else long


def _field_docstrings(model: type) -> dict[str, str]:
    """pydantic can collect these too, but would parse the source at the start of every run."""
    found = {}
    for section in reversed(model.__mro__):
        if issubclass(section, config.Section):
            (definition,) = ast.parse(inspect.getsource(section)).body
            for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
                match pair:
                    case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                        found[key] = text
    return found

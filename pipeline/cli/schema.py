"""`tailrace schema`: the columns of an input, as a job's first step would get them."""

from __future__ import annotations

from tailrace.pipeline.cli.text import format_columns
from tailrace.pipeline.dataset import scan
from tailrace.pipeline.job import config


def columns_of(files: config.Input) -> str:
    options = {key: getattr(files, key) for key in files.model_fields_set - {"path"}}
    schema = scan(files.path, **options).schema
    assert schema is not None  # only a map step can hide it
    return format_columns(schema)

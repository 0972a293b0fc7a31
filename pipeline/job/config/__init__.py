"""What a job may say, as pydantic models.

The docstring below each field is also what an editor shows for that key; see `json_schema.py`.
"""

from tailrace.pipeline.job.config.cluster import DEFAULT_TIMEOUT, Cluster
from tailrace.pipeline.job.config.inputs import CsvOptions, Input, Reading
from tailrace.pipeline.job.config.job import Job
from tailrace.pipeline.job.config.output import Output
from tailrace.pipeline.job.config.parameters import ParameterOptions
from tailrace.pipeline.job.config.steps import (
    AggregateOptions,
    CalibrateOptions,
    DistinctOptions,
    FitOptions,
    JoinOptions,
    JoinTerms,
    KernelOptions,
    LimitOptions,
    MapOptions,
    MomentsOptions,
    PredictOptions,
    StepOptions,
    function_name,
)
from tailrace.pipeline.job.config.values import Section, parse_bytes

__all__ = [
    "DEFAULT_TIMEOUT",
    "AggregateOptions",
    "CalibrateOptions",
    "Cluster",
    "CsvOptions",
    "DistinctOptions",
    "FitOptions",
    "Input",
    "Job",
    "JoinOptions",
    "JoinTerms",
    "KernelOptions",
    "LimitOptions",
    "MapOptions",
    "MomentsOptions",
    "Output",
    "ParameterOptions",
    "PredictOptions",
    "Reading",
    "Section",
    "StepOptions",
    "function_name",
    "parse_bytes",
]

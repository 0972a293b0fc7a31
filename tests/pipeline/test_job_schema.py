"""The JSON Schema of jobs agrees with the models on what is a job."""

import json
from pathlib import Path

import pytest
from support.command import command

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.job.loading import load_job
from tailrace.pipeline.job.yaml_text import parse_yaml

jsonschema = pytest.importorskip("jsonschema")

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))
READS = "input: {path: a}\n"
JOIN = "input: {path: b}, on"
GOOD_STEPS = [
    *("moments", "distinct", "calibrate: null", "moments: {max_degree: 1e1}", "limit: 1e6"),
    *("limit: {count: 3, offset: 1}", "{limit: 3, offset: 1}", "distinct: k", "distinct: [k, j]"),
    *("distinct: {by: k, order: t DESC}", "sort: a", "unnest: a", "drop: [a]", "filter: true"),
    *("derive: {a: 1, b: 2.5}", "aggregate: {by: k}", "map: m:f", "map: {function: 'm:f'}"),
    *("predict: m.json", "fit: {outcome: y, score: z, marginal: sex, score_warp: 0}"),
    *(f"join: {{{JOIN}: k}}", f"join: {{{JOIN}: [k, {{a: b}}], steps: [distinct], how: anti}}"),
    "kernel: {source: a.cu, name: f, inputs: x, arguments: 1e-5, template: 4, outputs: {y: bool}}",
    "calibrate: {score_warp: {knots: [0, 1e1], coefficients: [[1e-05]]}}",
    *("{filter: a, sort: null}", "limit: $n", "{limit: 3, offset: $n}", "limit: {count: $n}"),
]
BAD_STEPS = [
    *("filter", "{}", "{filter: a, sort: b}", "filtr: a", "select: a", "select: []", "limit: -1"),
    *("moments: {max_degree: 99}", "map: 3", "derive: {a: [1]}", "offset: 1", "sort: [[a]]"),
    *("limit: n", "limit: $n + 1"),
    *("join: {on: k}", f"join: {{{JOIN}: 1}}", f"join: {{{JOIN}: k, steps: [{{sort: 1}}]}}"),
]
GOOD = [
    *(f"{READS}steps:\n- {step}" for step in GOOD_STEPS),
    "input: {path: [a, b], partition_rows: 1e6, csv: {timestamp_parsers: '%Y', delimiter: ;}}",
    "sql: SELECT 1\ntables: {a: x, b: [x, y], c: {path: x}}",
    READS + "output: {path: o, partition_by: k}\ncluster: {device_memory_limit: 2GB, timeout: 1e3}",
    READS + "params: {a: , b: 1, c: 2026-01-31, d: {type: date}, e: {default: null}, f: eu}",
    READS + "params: {a: {type: text, default: 7}, b: true}\noutput: null",
]
BAD = [
    *(f"{READS}steps:\n- {step}" for step in BAD_STEPS),
    *("steps: []", "input: a", "input: {path: []}", "input: {path: a, format: orc}"),
    *(READS + keys for keys in ("sql: SELECT 1", "outptu: {path: o}", "cluster: {workers: 0}")),
    *(f"{READS}params: {{{p}}}" for p in ("a: date", "a: {type: day}", "a-b: 1", "a: [1]")),
]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(command("job-schema").stdout)
    kind = jsonschema.validators.validator_for(schema, default=None)
    kind.check_schema(schema)
    return kind(schema)


def verdicts(validator, path):
    """The schema's and the models'. An editor reads `on` and dates as text."""
    data = json.dumps(
        parse_yaml(path.read_text(), "")[0], default=lambda v: getattr(v, "value", str(v))
    )
    try:
        is_job = bool(load_job(path))
    except UsageError:
        is_job = False
    return validator.is_valid(json.loads(data)), is_job


def test_the_examples_are_valid(validator):
    assert len(CONFIGS) > 10
    assert [path.name for path in CONFIGS if verdicts(validator, path) != (True, True)] == []


@pytest.mark.parametrize(("jobs", "is_job"), [(GOOD, True), (BAD, False)])
def test_shorthands_are_accepted_and_mistakes_are_not(validator, tmp_path, jobs, is_job):
    for text in jobs:
        (tmp_path / "job.yaml").write_text(text)
        assert verdicts(validator, tmp_path / "job.yaml") == (is_job, is_job), text


def test_every_key_has_a_description(validator):
    models = [validator.schema, *validator.schema["$defs"].values()]
    for long_form in (model.get("anyOf", [model])[0] for model in models):
        assert [k for k, key in long_form["properties"].items() if not key.get("description")] == []

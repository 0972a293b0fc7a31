"""Surveying files whose folders, or lack of a column, may rule them out before their rows do."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import pyarrow as pa

from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.pipeline.inputs.alike import MOST_FILES, survey_alike
from tailrace.pipeline.inputs.file import Survey
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.recent_surveys import survey_once

_NEVER = Program((Instruction("literal", pa.bool_(), detail=0),), (0,))


def survey_alone(schema: pa.Schema, conditions: Sequence[Program], whole: FilePartition) -> Survey:
    (may_hold,) = _may_hold(conditions, [whole])
    return survey_once(whole.file, whole.stored(schema), conditions if may_hold else [_NEVER])


def survey_together(
    wholes: Mapping[int, FilePartition], schema: pa.Schema, conditions: Sequence[Program]
) -> dict[int, Survey]:
    """Those of the files that can be surveyed with their neighbours."""
    runs: list[list[FilePartition]] = []
    for whole in (whole for whole in wholes.values() if whole.file.alike and whole.file.num_rows):
        if not (runs and len(runs[-1]) < MOST_FILES and whole.is_like(runs[-1][-1])):
            runs.append([])
        runs[-1].append(whole)
    found: dict[int, Survey] = {}
    for run in runs:
        alike, stored, may_hold = (
            run[0].file.alike,
            run[0].stored(schema),
            _may_hold(conditions, run),
        )
        assert alike
        for is_chosen, tests in ((may_hold, conditions), ([not x for x in may_hold], [_NEVER])):
            if chosen := list(itertools.compress(run, is_chosen)):
                surveys = survey_alike(alike, [whole.file for whole in chosen], stored, tests)
                found |= {w.number: s for w, s in zip(chosen, surveys, strict=True) if s}
    return found


def _may_hold(conditions: Sequence[Program], wholes: Sequence[FilePartition]) -> list[bool]:
    """For each file, going by the columns that it does not store."""
    tested = {name for program in conditions for name in program.columns} & {*wholes[0].constants}
    if not tested:
        return [True] * len(wholes)
    statistics = {
        name: Statistics.of_constants(pa.concat_arrays([whole.constants[name] for whole in wholes]))
        for name in tested
    }
    return list(possible_zones(conditions, statistics)[1].tolist())

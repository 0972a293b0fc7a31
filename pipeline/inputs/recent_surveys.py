"""Caches a process's latest surveys, since testing statistics is much of a quick query."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence

import pyarrow as pa

from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.storage.urls import is_url
from tailrace.pipeline.inputs.file import InputFile, Survey

# Some file systems count time in steps of two seconds. Within one, a file can be rewritten unseen.
SETTLED_NANOSECONDS = 3 * 10**9
_MOST_KEPT = 64

_kept: dict[Hashable, Survey] = {}
_lock = freed_by_fork(threading.Lock())


def survey_once(file: InputFile, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
    """Calls `file.survey`, or reuses its answer while a local file stays unchanged."""
    if not (conditions and file.has_statistics) or is_url(file.location.path):
        return file.survey(schema, conditions)
    now = file.location.pinned()
    key = now, file.schema, file.may_sample, schema, tuple(conditions)
    try:
        known = _kept.get(key)
    except TypeError:  # a user's own type, or a literal, cannot be hashed
        return file.survey(schema, conditions)
    if known and now == file.location:
        return known._replace(file=file.pinned_on(now.pinned_on))
    found = file.survey(schema, conditions)
    assert now.version
    age = now.pinned_on[1] - now.version.touched_at
    if found.file.location == now == file.location and age >= SETTLED_NANOSECONDS:
        with _lock:
            _kept[key] = found
            if len(_kept) > _MOST_KEPT:
                del _kept[next(iter(_kept))]
    return found

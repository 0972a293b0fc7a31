"""Tailrace: batch jobs over Parquet and Vortex files on every GPU of a machine.

The names in `__all__` are the public interface. They load on first use, so importing the package
is quick and touches no GPU.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tailrace.kernels.errors import TailraceError

if TYPE_CHECKING:
    from tailrace.kernels.moments.api import moments
    from tailrace.kernels.moments.model.api import calibrate, cells
    from tailrace.kernels.runtime.backends import device
    from tailrace.pipeline.dataset import scan
    from tailrace.pipeline.fit.api import fit, load_model
    from tailrace.pipeline.reading.api import read
    from tailrace.pipeline.runner import run
    from tailrace.pipeline.sql import sql

__version__ = "0.4.0"
__all__ = [
    "TailraceError",
    "calibrate",
    "cells",
    "device",
    "fit",
    "load_model",
    "moments",
    "read",
    "run",
    "scan",
    "sql",
]

_HOMES = {
    "calibrate": "tailrace.kernels.moments.model.api",
    "cells": "tailrace.kernels.moments.model.api",
    "device": "tailrace.kernels.runtime.backends",
    "fit": "tailrace.pipeline.fit.api",
    "load_model": "tailrace.pipeline.fit.api",
    "moments": "tailrace.kernels.moments.api",
    "read": "tailrace.pipeline.reading.api",
    "run": "tailrace.pipeline.runner",
    "scan": "tailrace.pipeline.dataset",
    "sql": "tailrace.pipeline.sql",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Tailrace: batch jobs over Parquet and Vortex files on every GPU of a machine.

Start with `scan` or `sql` for a lazy data set, `read` for one table, or `run` for a job file.

The names in `__all__` are the public interface. They load on first use, so importing the package
is quick and touches no GPU. The classes are there for annotations and `isinstance`, and their
constructors are not public.

The examples in docstrings assume `import tailrace` and `import numpy as np`. The example of a
method may continue from that of its class.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tailrace.kernels.errors import TailraceError

if TYPE_CHECKING:
    from tailrace.kernels.columns.column import Column
    from tailrace.kernels.columns.table import Table
    from tailrace.kernels.moments.api import Moments, moments
    from tailrace.kernels.moments.model.api import Calibration, calibrate, cells
    from tailrace.kernels.runtime.backends import device
    from tailrace.kernels.runtime.device import Device
    from tailrace.pipeline.dataset import Dataset, scan
    from tailrace.pipeline.fit.api import fit, load_model
    from tailrace.pipeline.fit.model import Model
    from tailrace.pipeline.loader.api import Loader
    from tailrace.pipeline.reading.api import read
    from tailrace.pipeline.runner import Result, run
    from tailrace.pipeline.sql import sql

__version__ = "0.4.0"
__all__ = [
    "Calibration",
    "Column",
    "Dataset",
    "Device",
    "Loader",
    "Model",
    "Moments",
    "Result",
    "Table",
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
    "Calibration": "tailrace.kernels.moments.model.api",
    "Column": "tailrace.kernels.columns.column",
    "Dataset": "tailrace.pipeline.dataset",
    "Device": "tailrace.kernels.runtime.device",
    "Loader": "tailrace.pipeline.loader.api",
    "Model": "tailrace.pipeline.fit.model",
    "Moments": "tailrace.kernels.moments.api",
    "Result": "tailrace.pipeline.runner",
    "Table": "tailrace.kernels.columns.table",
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


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

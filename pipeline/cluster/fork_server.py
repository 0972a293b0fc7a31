"""What the process of `prefork` does before its first fork. Only that process imports this."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os

from tailrace.pipeline.cluster.worker_setup import end_with_parent
from tailrace.pipeline.job.lean_imports import hide_unused_libraries

_FOR_ALL = ("tailrace.pipeline.cluster.connection", "tailrace.pipeline.cluster.worker")
_FOR_GPUS = (
    "dask_cuda.initialize",
    "tailrace.kernels.runtime.cuda.device",
    "tailrace.kernels.runtime.staging",
)

end_with_parent()
gc.disable()  # imports make little garbage, and looking for it takes a tenth of their time
hide_unused_libraries()
for name in (*_FOR_ALL, *(_FOR_GPUS if os.environ.pop("TAILRACE_PREFORK_GPUS", "") else ())):
    # A worker that needs a broken module imports it again, and can then report the error.
    with contextlib.suppress(Exception):
        importlib.import_module(name)
gc.freeze()
gc.enable()

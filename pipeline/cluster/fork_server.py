"""What the process of `prefork` does before its first fork. Only that process imports this."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os

from tailrace.pipeline.cluster.worker_setup import end_with_parent
from tailrace.pipeline.job import lean_imports

# The runner imports nearly all that a task can hold. Numba's first call imports the last.
_FOR_ALL = ("tailrace.pipeline.cluster.executor", "tailrace.pipeline.runner", "numpy.ma")
_FOR_GPUS = ("dask_cuda.initialize", "tailrace.kernels.runtime.cuda.device")


def _prepare_for_tasks() -> None:
    for name in (*_FOR_ALL, *(_FOR_GPUS if os.environ.pop("TAILRACE_PREFORK_GPUS", "") else ())):
        importlib.import_module(name)
    from tailrace.kernels.compute.expressions import sql
    from tailrace.kernels.runtime import native_io

    lean_imports.skip_numba_extensions()
    # sqlglot and Numba leave much of their start to the first call.
    sql.parse("1")
    native_io.serve(0)


end_with_parent()
lean_imports.collect_garbage_seldom()
lean_imports.hide_unused_libraries()
with contextlib.suppress(Exception):  # a worker meets the same error, and can then report it
    lean_imports.with_roomy_stack(_prepare_for_tasks)
gc.freeze()

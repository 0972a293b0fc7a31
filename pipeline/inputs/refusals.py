"""What to tell a user whose data is in a form that Tailrace does not take."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Set

from tailrace.kernels.errors import UsageError

# These libraries need not be installed, so their classes are known by package and name.
_LAZY_FRAMES = {
    ("polars", "LazyFrame"): (
        "a Polars LazyFrame has no rows until Polars runs it; give its collect(), or write it "
        "with sink_parquet(path) and give that path"
    ),
    ("dask", "DataFrame"): (
        "a Dask DataFrame has no rows until Dask runs it; give its compute(), or write it with "
        "to_parquet(path) and give that path"
    ),
    ("pyarrow", "Dataset"): (
        "a PyArrow Dataset has no rows until PyArrow reads it; give the path of its folder, its "
        "list of files, or its to_table()"
    ),
    ("pyarrow", "Scanner"): "a PyArrow Scanner is not read directly; give its to_table()",
}


def refuse_lazy_frame(given: object) -> None:
    """Running another engine's plan could take any time and memory, so that is left to the user."""
    for kind in type(given).__mro__:
        if advice := _LAZY_FRAMES.get((kind.__module__.partition(".")[0], kind.__name__)):
            raise UsageError(advice)


def unusable_data(given: object, problem_as_cells: str) -> UsageError:
    """The error for something that is neither paths, nor a table, nor an array of cells."""
    first = given[0] if isinstance(given, list | tuple) and given else None
    advice = ""
    if isinstance(given, Iterator | Set):
        advice = "If it holds paths, give sorted(paths)"
    elif isinstance(first, str | os.PathLike):
        advice = "Every item of a list of paths must be text or a Path"
    elif isinstance(first, Mapping):
        advice = "For a list of rows, give pyarrow.Table.from_pylist(rows)"
    elif hasattr(first, "__arrow_c_stream__"):
        advice = "Concatenate several tables into one first"
    elif first is not None or hasattr(given, "shape"):
        advice = f'Name its columns, as in {{"x": array}}. As it stands, {problem_as_cells}'
    return UsageError(
        "data must be paths, a table or DataFrame, a mapping of names to arrays, or an [n, 6] "
        f"array; got {type(given).__name__}{'. ' * bool(advice)}{advice}"
    )

"""`tailrace demo`: putting an example job and its input in a folder."""

from __future__ import annotations

from pathlib import Path

from tailrace.kernels.errors import FileError, UsageError
from tailrace.pipeline.cli.example_data import install_example, subject_cells

_SUBJECTS = 10_000


def install_demo(folder: Path) -> Path:
    """Returns the path of the job."""
    try:
        return install_example("demo.yaml", folder, {"demo.vortex": subject_cells(_SUBJECTS)})
    except OSError as error:
        raise UsageError(f"cannot write the example to {folder}: {error.strerror}") from None
    except RuntimeError as error:  # vortex-data reports a failed write in this way
        raise FileError(f"cannot write the example to {folder}: {error}") from None

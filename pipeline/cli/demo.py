"""Putting an example job and its inputs in a folder."""

from __future__ import annotations

import importlib.metadata
import importlib.resources
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import vortex

from tailrace.kernels.errors import FileError, UsageError
from tailrace.pipeline.cli.example_data import (
    biobank_rows,
    flights,
    flights_file,
    subject_cells,
    weather,
    write_tpch,
)

# Workflows take their data from here too.
__all__ = [
    "biobank_rows",
    "flights",
    "flights_file",
    "install_demo",
    "install_example",
    "subject_cells",
    "weather",
    "write_tpch",
]

_DEMO_SUBJECTS = 10_000


def install_example(
    config_name: str, folder: Path, data: dict[str, pa.Table], *sources: str
) -> Path:
    """Put a packaged job and its input files in a folder, keeping any that are there already."""
    job = folder / config_name
    try:
        (folder / "data").mkdir(parents=True, exist_ok=True)
        for name, table in data.items():
            path = (folder / "data" / name).absolute()
            if not path.exists():
                draft = path.with_suffix(".tmp")
                vortex.io.write(table, str(draft))
                draft.replace(path)
        for name in (config_name, *sources):
            if not (folder / name).exists():
                packaged = importlib.resources.files("tailrace") / "configs" / name
                shutil.copyfile(str(packaged), folder / name)
    except OSError as error:
        raise UsageError(f"cannot write the example to {folder}: {error.strerror}") from None
    except RuntimeError as error:
        raise FileError(f"cannot write the example to {folder}: {error}") from None
    return job


def install_demo(folder: Path) -> Path:
    return install_example("demo.yaml", folder, {"demo.vortex": subject_cells(_DEMO_SUBJECTS)})

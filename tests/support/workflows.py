import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

FOLDER = Path(__file__).parents[2] / "workflows"


def load_workflow(name):
    """With its folder on the path, as it is for a script."""
    with mock.patch.object(sys, "path", [str(FOLDER), *sys.path]):
        return SimpleNamespace(**runpy.run_path(str(FOLDER / f"{name}.py")))

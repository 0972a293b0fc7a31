import runpy
from pathlib import Path
from types import SimpleNamespace

FOLDER = Path(__file__).parents[2] / "workflows"


def load_workflow(name):
    return SimpleNamespace(**runpy.run_path(str(FOLDER / f"{name}.py")))

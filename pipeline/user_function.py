"""Finding and calling the function of a map step."""

from __future__ import annotations

import functools
import hashlib
import importlib
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailrace.kernels.columns.arrays import as_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import FunctionError, UsageError
from tailrace.pipeline.config import function_name


@dataclass(frozen=True, eq=False)
class UserFunction:
    given: str | Callable[..., Any]
    # A file's text travels with the job, so every partition gets the same version of it.
    file: Path | None = None
    text: bytes = b""

    @classmethod
    def find(cls, given: str | Callable[..., Any], folder: Path) -> UserFunction:
        """A file beside the job comes before an installed module of that name."""
        found = cls(given)
        if isinstance(given, str):
            home = given.rpartition(":")[0]
            file = folder / (home if home.endswith(".py") else home.replace(".", "/") + ".py")
            if home.endswith(".py") or file.is_file():
                try:
                    found = cls(given, file, file.read_bytes())
                except OSError as error:
                    raise UsageError(f"{file}: {error.strerror}") from None
        found.load()
        return found

    def load(self) -> Callable[..., Any]:
        if not isinstance(self.given, str):
            return self.given
        home, _, name = self.given.rpartition(":")
        try:
            module = _run_file(self.file, self.text) if self.file else importlib.import_module(home)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{home}.".startswith(f"{error.name}."):
                raise UsageError(
                    f"there is no module {home}, nor such a file beside the job"
                ) from None
            raise UsageError(f"importing {home} failed:\n{_users_traceback(error)}") from None
        function: object = module
        for part in name.split("."):
            function = getattr(function, part, None)
        if not callable(function):
            raise UsageError(f"{self.file or home} has no function {name!r}")
        return function

    def __call__(self, table: Table) -> Table:
        function, name = self.load(), function_name(self.given)
        try:
            returned = function(table)
        except (Exception, SystemExit) as error:
            raise FunctionError(f"{name} raised an error:\n{_users_traceback(error)}") from None
        try:
            return as_table(table.device, returned).with_report(table.report)
        except UsageError as error:
            raise FunctionError(f"{name} returned no usable table: {error}") from None


@functools.cache
def _run_file(file: Path, text: bytes) -> types.ModuleType:
    # Under a name of its own, so that it can neither hide another module nor be hidden by one.
    module = types.ModuleType(f"{file.stem}_{hashlib.sha256(bytes(file) + text).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    exec(compile(text, file, "exec", dont_inherit=True), vars(module))
    return module


def _users_traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()

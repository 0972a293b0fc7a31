"""Finding and calling the function of a map step."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import pickle
import sys
import threading
import traceback
import types
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from tailrace.kernels.columns.arrays import as_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import DeviceMemoryError, FunctionError, Stopped, UsageError
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.pipeline.job.config import function_name
from tailrace.pipeline.plan.faults import is_out_of_memory
from tailrace.pipeline.plan.imports import imported_files

_importing = freed_by_fork(threading.RLock())


class UserFunction:
    """The function of a map step: a callable, or a name such as `module:function`.

    It reaches workers as plain data and is loaded at its first call, so a failure to load it is an
    ordinary error of a task.
    """

    def __init__(self, given: str | Callable[..., Any], folder: Path) -> None:
        self.name, self._job = function_name(given), uuid.uuid4().hex
        self._folder, self._text, self._pickled = folder, b"", b""
        self._file: Path | None = None
        if not isinstance(given, str):
            try:
                self._pickled = cloudpickle.dumps(given)
            except Exception as error:
                raise UsageError(f"{self.name} cannot be sent to the workers: {error}") from None
            return
        home = given.rpartition(":")[0]
        if home.endswith(".py") or (folder / f"{home}.py").is_file():
            # The text travels with the job, so every partition gets the same version of it.
            self._file = folder / f"{os.path.expanduser(home).removesuffix('.py')}.py"
            self._folder = self._file.parent
            try:
                self._text = self._file.read_bytes()
            except OSError as error:
                raise UsageError(f"{self._file}: {error.strerror}") from None
        with self._neighbours():
            self._load()

    def __call__(self, table: Table) -> Table:
        with contextlib.nullcontext() if self._pickled else self._neighbours():
            loaded = _loaded(self._job)
            function = loaded.function = loaded.function or self._load()
            try:
                returned = function(table)
            except BaseException as error:  # such as a Rust panic, or sys.exit
                if _is_from_a_signal(error):
                    raise
                if is_out_of_memory(error):
                    raise DeviceMemoryError(f"{self.name} ran out of memory: {error}") from None
                raise FunctionError(f"{self.name} raised an error:\n{_traceback(error)}") from None
        try:
            return as_table(table.device, returned).with_report(table.report)
        except UsageError as error:
            raise FunctionError(f"{self.name} returned no usable table: {error}") from None

    def digest(self) -> str:
        """Returns a hash of the function's module, and of the user's files which that imports."""
        file, texts = self._file, [self._text]
        if file is None:
            with contextlib.nullcontext() if self._pickled else self._neighbours():
                function = self._load()
                # A functools.partial has no module of its own.
                inner = getattr(function, "func", function)
                home = (
                    getattr(inner, "__module__", "")
                    if self._pickled
                    else self.name.rpartition(":")[0]
                )
                file = Path(getattr(sys.modules.get(home), "__file__", None) or "")
            # A script's function is pickled with all that it uses, so its file does not count.
            texts = [self._pickled, b"" if home == "__main__" else _contents(file)]
        others = imported_files(file, self._text or _contents(file))
        return hashlib.sha256(repr([*map(_contents, others), *texts]).encode()).hexdigest()

    def _load(self) -> Callable[..., Any]:
        home, _, name = self.name.rpartition(":")
        try:
            if self._pickled:
                unpickled: Callable[..., Any] = pickle.loads(self._pickled)
                return unpickled
            function: object = self._run_file() if self._file else importlib.import_module(home)
        except (Exception, SystemExit) as error:
            if _is_from_a_signal(error):
                raise
            if self._pickled:
                raise UsageError(f"a worker cannot load {self.name}: {error}") from None
            if isinstance(error, ModuleNotFoundError) and f"{home}.".startswith(f"{error.name}."):
                raise UsageError(
                    f"there is no module {home}, nor such a file beside the job"
                ) from None
            raise UsageError(f"importing {home} failed:\n{_traceback(error)}") from None
        for part in name.split("."):
            function = getattr(function, part, None)
        if not callable(function):
            raise UsageError(f"{self._file or home} has no function {name!r}")
        return function

    def _run_file(self) -> types.ModuleType:
        # A unique name means that the module can neither hide another nor be hidden by one.
        module = types.ModuleType(f"tailrace_map_{self._job}")
        module.__file__ = str(self._file)
        sys.modules[module.__name__] = module
        exec(compile(self._text, module.__file__, "exec", dont_inherit=True), vars(module))
        return module

    @contextlib.contextmanager
    def _neighbours(self) -> Iterator[None]:
        """Lets the modules beside the function be imported, and hides them from other jobs."""
        own, folder = _loaded(self._job).modules, str(self._folder)
        with _importing:
            before = set(sys.modules)
            sys.modules.update({name: own[name] for name in own.keys() - before})
            sys.path.append(folder)
            try:
                yield
            finally:
                sys.path.remove(folder)
                sys.path_importer_cache.pop(folder, None)
                for name in sys.modules.keys() - before:
                    top = self._folder / name.partition(".")[0]
                    file = Path(getattr(sys.modules[name], "__file__", None) or "")
                    if file in (self._file, top.with_suffix(".py")) or file.is_relative_to(top):
                        own[name] = sys.modules.pop(name)


class _Loaded:
    def __init__(self) -> None:
        self.function: Callable[..., Any] | None = None
        self.modules: dict[str, types.ModuleType] = {}


@functools.lru_cache(16)
def _loaded(job: str) -> _Loaded:
    """Returns the function and modules that this process has loaded for one map step."""
    return _Loaded()


def _is_from_a_signal(error: BaseException) -> bool:
    """Signals reach only the main thread, which is where the local executor runs its tasks."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and isinstance(error, KeyboardInterrupt | Stopped)


def _contents(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()

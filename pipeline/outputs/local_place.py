"""An output in a folder of a mounted file system."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from tailrace.kernels.storage.durable import atomically, flush, writing
from tailrace.pipeline.inputs.parallel import in_parallel
from tailrace.pipeline.outputs import lock
from tailrace.pipeline.outputs.drafts import Drafts
from tailrace.pipeline.outputs.place import WORK_FOLDER, Place, folders_of


@dataclass(frozen=True)
class LocalPlace(Place):
    """A local output. Files appear by renaming, and a lock keeps other runs out."""

    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    def source(self, name: str) -> Path:
        return self.folder / name

    def is_file(self) -> bool:
        return self.folder.exists() and not self.folder.is_dir()

    def names(self, in_key_folders: bool) -> list[str]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        folders = [name for name in names if in_key_folders and "=" in name]
        return sorted([*names, *(name for folder in folders for name in self._below(folder))])

    def work_files(self) -> list[str]:
        return list(self._below(WORK_FOLDER))

    def work_folders(self) -> list[str]:
        return [f"{WORK_FOLDER}/{path.name}" for path in self.folder.glob(f"{WORK_FOLDER}/*/")]

    def has_work_folder(self) -> bool:
        return (self.folder / WORK_FOLDER).is_dir()

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        paths = {name: os.path.join(self.folder, name) for name in names}
        return {name: os.path.getsize(path) for name, path in paths.items() if os.path.isfile(path)}

    def read(self, name: str) -> bytes | None:
        try:
            return (self.folder / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def local_copy(self, name: str) -> AbstractContextManager[Path]:
        return contextlib.nullcontext(self.folder / name)

    def put(self, name: str, data: bytes) -> None:
        with atomically(self.folder / name, self.folder / WORK_FOLDER) as draft:
            draft.write_bytes(data)

    def append(self, name: str, data: bytes) -> None:
        with (self.folder / name).open("ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def appended(self, name: str) -> bytes:
        return self.read(name) or b""

    def drafts(self, name: str) -> Drafts:
        return Drafts(self.folder / name, self.folder)

    def make_room(self, names: Collection[str]) -> None:
        by_lower_case: dict[str, Path] = {}
        for folder in {posixpath.dirname(name) for name in names}:
            path = self.folder / folder
            try:
                path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise OSError(f"cannot create the folder {folder}: {error.strerror}") from None
            other = by_lower_case.setdefault(folder.lower(), path)
            if other != path and other.samefile(path):
                raise OSError(f"its file system takes {other.name} and {path.name} for one folder")
            if not os.access(path, os.W_OK):
                raise OSError(f"{folder}: {os.strerror(errno.EACCES)}")
        for name in names:
            if (self.folder / name).is_dir():
                raise OSError(f"{name}: {os.strerror(errno.EISDIR)}")

    def move(self, targets: Mapping[str, str]) -> None:
        for name, target in targets.items():
            os.replace(self.folder / name, self.folder / target)

    def remove(self, names: Collection[str]) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def remove_folders(self, folders: Iterable[str], with_files: bool = False) -> None:
        for folder in folders:
            with contextlib.suppress(OSError):
                if with_files:
                    shutil.rmtree(self.folder / folder, ignore_errors=True)
                else:
                    (self.folder / folder).rmdir()

    def flush(self, names: Iterable[str]) -> None:
        def flush_one(folder: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                flush(self.folder / folder)

        # A file system serves many flushes at once in about the time of one.
        in_parallel(flush_one, [*folders_of(names), ""])

    def require_free(self) -> None:
        lock.require_free(self._lock, self.folder)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        created = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        with writing(self):
            held = lock.acquire(self._lock, self.folder)
        try:
            with held:
                yield
        finally:
            for path in (self._lock.parent, *created):
                with contextlib.suppress(OSError):
                    path.rmdir()

    @property
    def _lock(self) -> Path:
        return self.folder / WORK_FOLDER / "lock"

    def _below(self, folder: str) -> Iterator[str]:
        for parent, _, names in os.walk(self.folder / folder):
            prefix = os.path.relpath(parent, self.folder)
            yield from (f"{prefix}/{name}" for name in names)

"""What a run needs of an output's storage. `local_place.py` and `remote_place.py` supply it."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from tailrace.kernels.storage.location import Location
from tailrace.pipeline.outputs.drafts import DraftStore

WORK_FOLDER = "_resume"


class Place(ABC):
    """The storage of one output: a local folder, or a URL. Files are named by relative paths.

    Its `str` has no secrets. A method that fails raises an OSError or a WriteError.
    """

    folder: Path | None  # it is None unless the place is on a mounted file system

    @abstractmethod
    def source(self, name: str) -> Path | Location:
        """Returns what any process can open that file by."""

    @abstractmethod
    def is_file(self) -> bool:
        """Whether the output's own path is taken by something other than a folder."""

    @abstractmethod
    def names(self, in_key_folders: bool) -> list[str]:
        """Lists the files at the top and, if asked, at any depth of the `key=value` folders."""

    @abstractmethod
    def work_files(self) -> list[str]:
        """Lists the files at any depth of `_resume`."""

    @abstractmethod
    def work_folders(self) -> list[str]:
        """Lists the folders in `_resume`, on storage where a folder outlasts its files."""

    @abstractmethod
    def has_work_folder(self) -> bool: ...

    @abstractmethod
    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        """Returns the sizes of those files that exist."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Returns a file's bytes, or None if there is no such file."""

    @abstractmethod
    def local_copy(self, name: str) -> AbstractContextManager[Path]:
        """Gives a local path for readers that need one. It may be the file itself."""

    @abstractmethod
    def put(self, name: str, data: bytes) -> None:
        """Writes a file, which either appears whole and durable or stays as it was."""

    @abstractmethod
    def append(self, name: str, data: bytes) -> None:
        """Adds durably to what `appended` gives. A crash may cut the addition short."""

    @abstractmethod
    def appended(self, name: str) -> bytes: ...

    @abstractmethod
    def drafts(self, name: str) -> DraftStore:
        """Returns a folder for the workers to write to. `make_room` creates it."""

    @abstractmethod
    def make_room(self, names: Collection[str]) -> None:
        """Creates the folders of those files, and refuses a name that cannot be given to one."""

    @abstractmethod
    def move(self, targets: Mapping[str, str]) -> None:
        """Moves files, each of which appears whole. The old name may remain as well."""

    @abstractmethod
    def remove(self, names: Collection[str]) -> None:
        """Removes files. One that is already gone is no error."""

    @abstractmethod
    def remove_folders(self, folders: Iterable[str], with_files: bool = False) -> None:
        """Removes the folders that are empty or, `with_files`, all. A failure is ignored."""

    @abstractmethod
    def flush(self, names: Iterable[str]) -> None:
        """Makes it durable that those files have come or gone."""

    def require_free(self) -> None:
        """Raises a UsageError if it is plain, without waiting, that another run is writing."""
        return

    def has_claims(self) -> bool:
        """Whether another run may be writing, which only `claimed` can find out."""
        return False

    @abstractmethod
    def claimed(self) -> AbstractContextManager[None]:
        """Shuts out other runs, or raises a UsageError."""

    def confirm_claim(self) -> None:
        """Raises if another run may have taken over. Call it before removing anything of value."""
        return


def folders_of(names: Iterable[str]) -> list[str]:
    """Returns the folders that hold those files at every level, each before its parent."""
    levels = (folder.split("/") for folder in set(map(posixpath.dirname, names)) if folder)
    folders = {"/".join(parts[: k + 1]) for parts in levels for k in range(len(parts))}
    return sorted(folders, reverse=True)

"""Listing folders, on this machine or behind a URL."""

from __future__ import annotations

import contextlib
import glob
import os
import posixpath
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tailrace.kernels.storage.transient import passing_cause
from tailrace.kernels.storage.urls import filesystem, storage_errors

_FEWEST_LISTED = 16  # for fewer files of a folder, asking about each is as quick as listing it


class Matches(NamedTuple):
    """What a pattern leads to, as paths within its store."""

    root: str  # the pattern's start, which has no wildcard
    is_glob: bool
    files: set[str]
    folders: list[str]


class Store(ABC):
    """Lists the file system, local or remote, that one of a job's paths points into."""

    pattern: str  # the job's path in full, as `address` would give it
    options: Mapping[str, Any] | None = None

    @abstractmethod
    def matches(self) -> Matches: ...

    @abstractmethod
    def files_below(self, folder: str, unlisted: dict[str, str]) -> list[str]:
        """Returns relative paths.

        Folders that cannot be listed go into `unlisted`, with the cause.
        """

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """Returns the names in a folder, or none if there is no such folder."""

    def address(self, path: str) -> str:
        """Returns the path or the URL by which any process can open a path of this store."""
        return path

    def plain_files(self, paths: Collection[str]) -> set[str]:
        """Returns paths that are neither folders nor links, where that is cheap to see."""
        return set()

    def flat_names(self) -> list[str]:
        """Returns the names in the pattern's folder, if it is local and has only plain files."""
        return []

    def resolved(self, path: str) -> str:
        """Returns the path with its symbolic links resolved."""
        return path


class LocalStore(Store):
    def __init__(self, pattern: str, folder: Path) -> None:
        expanded = os.path.expanduser(pattern)
        self.pattern = os.path.normpath(os.path.join(folder, expanded))
        self._root, self._rest = literal_start(expanded, folder)
        self._plain = set[str]()
        # `flat_names` leaves its listing here, so that a search need not list the folder again.
        self._listed_early: dict[str, list[os.DirEntry[str]]] = {}

    def matches(self) -> Matches:
        root, rest = self._root, self._rest
        names = glob.glob(rest, root_dir=root, recursive=True) if rest else [""]
        paths = {os.path.normpath(os.path.join(root, name)) for name in names}
        folders = sorted(filter(os.path.isdir, paths - self.plain_files(paths)))
        return Matches(os.path.normpath(root), bool(rest), paths - {*folders}, folders)

    def files_below(self, folder: str, unlisted: dict[str, str]) -> list[str]:
        found, waiting = [], [(folder, "")]
        while waiting:
            parent, prefix = waiting.pop()
            try:
                names, others = self._listed(parent)
            except OSError as error:
                unlisted[error.filename] = f"it cannot be listed: {error.strerror}"
                continue
            # Hudi's is the only hidden folder that matters, and its own files are enough.
            is_hidden = os.path.basename(parent) == ".hoodie"
            for name, path in others:
                if not os.path.isdir(path):
                    names.append(name)
                elif not is_hidden and (name[0] != "." or name == ".hoodie"):
                    waiting.append((path, f"{prefix}{name}/"))
            found += [prefix + name for name in names] if prefix else names
        return found

    def names_in(self, folder: str) -> list[str]:
        return os.listdir(folder) if os.access(folder, os.R_OK) and os.path.isdir(folder) else []

    def plain_files(self, paths: Collection[str]) -> set[str]:
        folders = Counter([path.rpartition("/")[0] for path in {*paths} - self._plain])
        for folder, count in folders.items():
            if count >= _FEWEST_LISTED:
                with contextlib.suppress(OSError):
                    self._listed(folder)
        return self._plain

    def resolved(self, path: str) -> str:
        return os.path.realpath(path)

    def flat_names(self) -> list[str]:
        if self._rest:
            return []
        try:
            entries = self._listed_early[self.pattern] = _entries(self.pattern)
            names = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
        except OSError:
            return []
        return names if len(names) == len(entries) else []

    def _listed(self, folder: str) -> tuple[list[str], list[tuple[str, str]]]:
        """The names of a folder's plain files, which it notes; and the others' names and paths."""
        entries = self._listed_early.pop(folder, None) or _entries(folder)
        plain = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
        self._plain.update([entry.path for entry in plain])
        others = {*entries}.difference(plain) if len(plain) < len(entries) else ()
        return [entry.name for entry in plain], sorted((e.name, e.path) for e in others)


class RemoteStore(Store):
    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.pattern, self.options = url, options
        self._store, self._path = filesystem(url, options)

    def matches(self) -> Matches:
        path = self._path
        with storage_errors(self.pattern):
            # A question mark starts a query in an HTTP URL.
            if not glob.has_magic(path.partition("?")[0] if "://" in path else path):
                is_file, path = self._is_file(path), path.rstrip("/")
                return Matches(
                    path, False, {self._path} if is_file else set(), [] if is_file else [path]
                )
            found = self._store.glob(path, detail=True)
        files = {match for match, entry in found.items() if entry["type"] != "directory"}
        parts = path.split("/")
        fixed = next(k for k, part in enumerate(parts) if glob.has_magic(part))
        folders = sorted(match.rstrip("/") for match in found.keys() - files)
        return Matches("/".join(parts[:fixed]), True, files, folders)

    def files_below(self, folder: str, unlisted: dict[str, str]) -> list[str]:
        with storage_errors(self.pattern):
            found = self._store.find(self._path if folder == self._path.rstrip("/") else folder)
        return [file[len(folder) :].lstrip("/") for file in found]

    def names_in(self, folder: str) -> list[str]:
        with storage_errors(self.pattern):
            try:
                paths = self._store.ls(folder, detail=False)
            except Exception as error:
                # Each store has its own error for a folder that is absent or forbidden.
                if passing_cause(error):
                    raise
                return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def address(self, path: str) -> str:
        url = self.pattern
        if path == self._path:
            return url
        # The URL's start may hold a host and a user, and its end the stores that it is chained to.
        first, chained, outer = (
            url.partition("::") if "://" in url.partition("::")[0] else (url, "", "")
        )
        at = first.rfind(self._path.rstrip("/"))
        whole: str = first[:at] + path if at >= 0 else self._store.unstrip_protocol(path)
        return whole + chained + outer

    def _is_file(self, path: str) -> bool:
        if self._store.isfile(path):
            return True
        try:  # `isfile` hides a store that is out of order, and this does not
            found = self._store.info(path)
        except FileNotFoundError as error:
            if passing_cause(error):
                raise
            return False
        return bool(found["type"] == "file")


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        return list(listing)


def folders_of(paths: Collection[str]) -> set[str]:
    first = next(iter(paths), "")
    start, joined = first[: first.rfind("/") + 1], "\0".join(["", *paths])
    # Mostly all are in one folder, and counting shows that sooner than a look at each path does.
    are_below = joined.count(f"\0{start}") == len(paths)
    if paths and are_below and joined.count("/") == start.count("/") * len(paths):
        return {posixpath.dirname(start)}
    return set(map(posixpath.dirname, {path[: path.rfind("/") + 1] for path in paths}))


def literal_start(pattern: str, folder: Path) -> tuple[Path, str]:
    """Splits a pattern into the longest start that exists, even with brackets, and the rest."""
    whole = Path(folder, pattern)
    root = next(path for path in (whole, *whole.parents) if os.path.exists(path))
    if root == whole:
        return root, ""
    if not glob.has_magic(str(root).removeprefix(str(folder))) or not any(
        glob.iglob(pattern, root_dir=folder, recursive=True)
    ):
        return root, str(whole.relative_to(root)) + "/" * pattern.endswith("/")
    return folder, pattern  # as a pattern, its brackets match something too

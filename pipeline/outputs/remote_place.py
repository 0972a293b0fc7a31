"""An output behind an fsspec URL.

An object store shows an object only once it is whole, but it can neither rename nor append. So a
move is a copy within the store, and each addition to a file is an object of its own.
"""

from __future__ import annotations

import contextlib
import functools
import posixpath
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from tailrace.kernels.errors import FileError, WriteError
from tailrace.kernels.storage.durable import writing
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.transient import passing_cause, with_retries
from tailrace.kernels.storage.urls import child_url, filesystem, storage_errors, without_secrets
from tailrace.pipeline.inputs.parallel import in_parallel
from tailrace.pipeline.outputs.lease import Lease
from tailrace.pipeline.outputs.place import WORK_FOLDER, Place, folders_of

Found = TypeVar("Found")

_CLAIMS = f"{WORK_FOLDER}/claims"
_MAX_KEY_BYTES = 1024  # in S3, Google's store and Azure's alike


class RemotePlace(Place):
    """An output in a remote store. Every change but a worker's draft first checks the lease."""

    folder = None

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._url, self._options = url, options
        self._lease: Lease | None = None
        self._additions: dict[str, int] = {}  # how often each file has been appended to

    def __reduce__(self) -> Any:
        return type(self), (self._url, self._options)

    def __str__(self) -> str:
        return without_secrets(self._url.rstrip("/"))

    def source(self, name: str) -> Location:
        return Location(child_url(self._url, name), self._options)

    def is_file(self) -> bool:
        found = self._unless_absent(lambda: self._store.info(self._root))
        return bool(found and found["type"] == "file" and found["size"])  # an empty one is a marker

    def names(self, in_key_folders: bool) -> list[str]:
        found = self._listed("", None if in_key_folders else 1)
        return sorted(name for name in found if "/" not in name or "=" in name.split("/")[0])

    def work_files(self) -> list[str]:
        return [name for name in self._listed(WORK_FOLDER) if not name.startswith(_CLAIMS)]

    def work_folders(self) -> list[str]:
        if not self._renames:
            return []
        path = self._path(WORK_FOLDER)
        entries = self._unless_absent(lambda: self._store.ls(path, detail=True)) or []
        folders = (entry["name"].rstrip("/") for entry in entries if entry["type"] == "directory")
        return [f"{WORK_FOLDER}/{posixpath.basename(folder)}" for folder in folders]

    def has_work_folder(self) -> bool:
        return bool(self.work_files())

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        if not (wanted := set(names)):
            return {}
        folders = set(map(posixpath.dirname, wanted))
        found = self._listed(posixpath.commonpath(folders), 1 if len(folders) == 1 else None)
        return {name: found[name]["size"] for name in wanted & found.keys()}

    def read(self, name: str) -> bytes | None:
        return self._unless_absent(lambda: self._store.cat_file(self._path(name)))

    @contextlib.contextmanager
    def local_copy(self, name: str) -> Iterator[Path]:
        def fetch() -> None:
            with storage_errors(str(self.source(name))):
                self._store.get_file(self._path(name), str(path))

        with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
            path = Path(folder, posixpath.basename(name))
            with_retries(fetch)
            yield path

    def put(self, name: str, data: bytes) -> None:
        self._require_lease()
        first = f"{WORK_FOLDER}/.{uuid.uuid4().hex}.tmp" if self._renames else name
        self._request(lambda: self._store.pipe_file(self._path(first), data))
        if first != name:
            self.move({first: name})

    def append(self, name: str, data: bytes) -> None:
        if name not in self._additions:
            numbers = (int(posixpath.basename(each)) for each in self._listed(name))
            self._additions[name] = max(numbers, default=0)
            self._make_folders([f"{name}/"])
        self._additions[name] += 1
        self.put(f"{name}/{self._additions[name]:09}", data)

    def appended(self, name: str) -> bytes:
        return b"".join(filter(None, in_parallel(self.read, sorted(self._listed(name)))))

    def drafts(self, name: str) -> RemoteDrafts:
        return RemoteDrafts(self, name)

    def upload(self, path: Path, name: str) -> None:
        self._request(lambda: self._store.put_file(str(path), self._path(name)))

    def make_room(self, names: Collection[str]) -> None:
        for name in names:
            if len(self._path(name).encode()) > _MAX_KEY_BYTES:
                raise OSError(f"a store takes names of {_MAX_KEY_BYTES:,} bytes, and not {name}")
        self._make_folders(names)

    def move(self, targets: Mapping[str, str]) -> None:
        move = self._store.mv if self._renames else self._store.cp_file

        def move_one(name: str) -> None:
            self._require_lease()
            self._request(lambda: move(self._path(name), self._path(targets[name])))

        in_parallel(move_one, list(targets))

    def remove(self, names: Collection[str]) -> None:
        def remove_one(name: str) -> None:
            self._require_lease()
            self._delete(name)

        in_parallel(remove_one, list(names))

    def remove_folders(self, folders: Iterable[str], with_files: bool = False) -> None:
        for folder in folders:
            with contextlib.suppress(WriteError):
                if with_files:
                    self.remove(list(self._listed(folder)))
                if self._renames:
                    self._request(functools.partial(self._store.rmdir, self._path(folder)))

    def flush(self, names: Iterable[str]) -> None:
        """Does nothing, since a store has made a change durable by the time that it answers."""

    def has_claims(self) -> bool:
        return bool(self.claims())

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        self._make_folders([f"{_CLAIMS}/"])
        self._additions.clear()
        try:
            with Lease(self) as self._lease:
                yield
        finally:
            self._lease = None
            self.remove_folders(folders_of([f"{_CLAIMS}/"]))

    def confirm_claim(self) -> None:
        assert self._lease
        self._lease.renew()

    def claims(self) -> list[str]:
        return [posixpath.basename(name) for name in self._listed(_CLAIMS)]

    def add_claim(self, claim: str) -> None:
        self._request(lambda: self._store.pipe_file(self._path(f"{_CLAIMS}/{claim}"), b"\n"))

    def remove_claim(self, claim: str) -> None:
        self._delete(f"{_CLAIMS}/{claim}")

    def claim_time(self, claim: str) -> float | None:
        try:
            return float(self._store.modified(self._path(f"{_CLAIMS}/{claim}")).timestamp())
        except Exception:  # not every store has times, and a lease needs none
            return None

    @functools.cached_property
    def _opened(self) -> tuple[Any, str]:
        """The file system is opened late, since not every task that is sent the sink writes."""
        return filesystem(self._url, self._options)

    @property
    def _store(self) -> Any:
        return self._opened[0]

    @property
    def _root(self) -> str:
        return self._opened[1].rstrip("/")

    @property
    def _renames(self) -> bool:
        """Whether the store is like SFTP: it renames, has real folders, and shows growing files."""
        kind = type(self._store)
        return not kind.async_impl and kind.mv is not fsspec.AbstractFileSystem.mv

    def _require_lease(self) -> None:
        assert self._lease
        self._lease.require_held()

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _delete(self, name: str) -> None:
        self._unless_absent(lambda: self._store.rm_file(self._path(name)))

    def _make_folders(self, names: Iterable[str]) -> None:
        """Creates the files' folders, except in an object store, where it could create a bucket."""
        for folder in set(map(posixpath.dirname, names)) if self._renames else ():
            path = self._path(folder)
            self._request(functools.partial(self._store.makedirs, path, exist_ok=True))

    def _listed(self, folder: str, depth: int | None = None) -> dict[str, Mapping[str, Any]]:
        """Returns what the store says of each file below that folder."""
        path = self._path(folder)

        def find() -> Mapping[str, Mapping[str, Any]]:
            self._store.invalidate_cache()
            if depth:
                return {entry["name"]: entry for entry in self._store.ls(path, detail=True)}
            return dict(self._store.find(path, detail=True))

        return {
            found[len(self._root) + 1 :]: entry
            for found, entry in (self._unless_absent(find) or {}).items()
            if entry["type"] == "file" and found.startswith(f"{path}/") and found[-1] != "/"
        }

    def _unless_absent(self, call: Callable[[], Found]) -> Found | None:
        def attempt() -> Found | None:
            try:
                return call()
            except FileNotFoundError as error:
                if passing_cause(error):
                    raise
                return None

        return self._request(attempt)

    def _request(self, call: Callable[[], Found]) -> Found:
        def attempt() -> Found:
            with storage_errors(str(self)):
                return call()

        try:
            return with_retries(attempt)
        except FileError as error:
            raise WriteError(str(error)) from None


@dataclass(frozen=True)
class RemoteDrafts:
    """Drafts in a store. Encoders write only to paths, so each goes through a temporary file."""

    place: RemotePlace
    name: str

    @contextlib.contextmanager
    def new(self) -> Iterator[Path]:
        spool = tempfile.gettempdir()
        with writing(f"{spool}, through which the parts of {self.place} pass"):
            draft = Path(spool, f"{uuid.uuid4().hex}.tmp")
            draft.touch(0o600, exist_ok=False)
            try:
                yield draft
            finally:
                draft.unlink(missing_ok=True)

    def keep(self, draft: Path) -> int:
        self.place.upload(draft, f"{self.name}/{draft.name}")
        return draft.stat().st_size

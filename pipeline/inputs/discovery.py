"""The files that a job's paths name, and the columns that their folders' names stand for."""

from __future__ import annotations

import functools
import glob
import itertools
import operator
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.transient import passing_cause, with_retries
from tailrace.kernels.storage.urls import (
    filesystem,
    is_url,
    local_path,
    storage_errors,
    without_secrets,
)

_DATA_FILE = re.compile(
    r"\.(parquet|pq|arrows?|feather|ipc|[ct]sv(\.(gz|bz2|zst|lz4))?)$", re.IGNORECASE
)
_MARKER = re.compile(r"/(_report\.json|_SUCCESS|_resume/.*)$")
_HIVE_FOLDER = re.compile(r"([^=]+)=(.*)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def find_files(
    patterns: Sequence[str], folder: Path, storage_options: Mapping[str, Any] | None = None
) -> dict[str, dict[str, str]]:
    """Each file, with the key=value folders above it.

    They are in the order of the patterns; a folder's or a glob's by name, with 2 before 10.
    """
    found: dict[str, tuple[str, dict[str, str]]] = {}
    for pattern in map(local_path, patterns):
        if is_url(pattern):
            path, files = (
                pattern,
                with_retries(functools.partial(_remote_files, pattern, storage_options)),
            )
        else:
            expanded = os.path.expanduser(pattern)
            path, files = os.path.join(folder, expanded), _local_files(expanded, folder)
        if not files:
            where = without_secrets(path)
            raise UsageError(
                f"input.path: there is no Vortex, Parquet, Arrow or CSV file at {where}"
            )
        root = path if is_url(path) else os.path.normpath(path)
        for file in sorted(files, key=_natural_order):
            identity = file if is_url(file) else os.path.realpath(file)
            found.setdefault(identity, (file, _hive_folders(root, file)))
    return dict(found.values())


def searched_folders(patterns: Sequence[str], folder: Path) -> list[Path]:
    paths = (folder / os.path.expanduser(local_path(pattern)) for pattern in patterns)
    return [path.resolve() for path in paths if path.is_dir()]


def searched_globs(patterns: Sequence[str], folder: Path) -> list[str]:
    """The local globs among the input's paths, as absolute patterns."""
    local = (os.path.expanduser(local_path(p)) for p in patterns if not is_url(local_path(p)))
    pairs = (_literal_start(pattern, folder) for pattern in local)
    return [os.path.join(glob.escape(os.path.realpath(root)), rest) for root, rest in pairs if rest]


def warn_of_unfinished(paths: Sequence[str]) -> None:
    for folder in {os.path.dirname(path) for path in paths if not is_url(path)}:
        if os.path.isdir(f"{folder}/_resume") and not os.path.exists(f"{folder}/_report.json"):
            warnings.warn(f"{folder} is an unfinished output, so parts are missing", stacklevel=4)


def hive_columns(folders: Sequence[Mapping[str, str]]) -> dict[str, pa.Array]:
    """For each key that every file has, a value per file: integers or dates if all are, or text."""
    columns = {}
    for key in (key for key in folders[0] if all(key in others for others in folders)):
        texts = [None if found[key] == _HIVE_NULL else unquote(found[key]) for found in folders]
        column, known = pa.array(texts, pa.string()), [text for text in texts if text is not None]
        is_whole = all(map(_WHOLE_NUMBER.fullmatch, known))
        try:
            columns[key] = column.cast(pa.int64() if is_whole else pa.date32()) if known else column
        except pa.ArrowInvalid:
            columns[key] = column
    return columns


def _local_files(pattern: str, folder: Path) -> set[str]:
    root, rest = _literal_start(pattern, folder)
    named, inside = set(), []
    for match in glob.glob(rest, root_dir=root, recursive=True) if rest else [""]:
        path = os.path.normpath(os.path.join(root, match))
        if not os.path.isdir(path):
            named.add(path)
            continue
        names = glob.glob("**/*", root_dir=path, recursive=True)
        inside += [(path, name) for name in names if not os.path.isdir(os.path.join(path, name))]
    return (_without_markers(named) if rest else named) | _data_files(inside)


def _literal_start(pattern: str, folder: Path) -> tuple[Path, str]:
    """The longest path that exists, which is itself even if it has brackets; and the rest."""
    whole = Path(folder, pattern)
    root = next(path for path in (whole, *whole.parents) if os.path.exists(path))
    if root == whole:
        return root, ""
    if not glob.has_magic(str(root).removeprefix(str(folder))) or not any(
        glob.iglob(pattern, root_dir=folder, recursive=True)
    ):
        return root, str(whole.relative_to(root)) + "/" * pattern.endswith("/")
    return folder, pattern  # as a pattern, its brackets match something too


def _remote_files(url: str, options: Mapping[str, Any] | None) -> set[str]:
    store, path = filesystem(url, options)
    with storage_errors(url):
        # A question mark starts a query in an HTTP URL.
        is_glob = glob.has_magic(path.partition("?")[0] if "://" in path else path)
        if not is_glob and _is_file(store, path):
            return {url}
        matches = store.glob(path, detail=True) if is_glob else {path: {"type": "directory"}}
        named = {match for match, entry in matches.items() if entry["type"] != "directory"}
        inside = [
            (match.rstrip("/"), file[len(match.rstrip("/")) + 1 :])
            for match in matches.keys() - named
            for file in store.find(match)
        ]
    # The URL's beginning may hold a host and a user, and its end the stores that it is chained to.
    first, chained, outer = (
        url.partition("::") if "://" in url.partition("::")[0] else (url, "", "")
    )
    stem = path.rstrip("/")
    at = first.rfind(stem)
    files = _without_markers(named) | _data_files(inside)
    whole = (first[:at] + file if at >= 0 else store.unstrip_protocol(file) for file in files)
    return {file + chained + outer for file in whole}


def _is_file(store: Any, path: str) -> bool:
    if store.isfile(path):
        return True
    try:  # `isfile` hides a store that is out of order, and this does not
        found = store.info(path)
    except FileNotFoundError as error:
        if passing_cause(error):
            raise
        return False
    return bool(found["type"] == "file")


def _without_markers(files: set[str]) -> set[str]:
    return {file for file in files if not _MARKER.search(file)}


def _data_files(inside: Sequence[tuple[str, str]]) -> set[str]:
    """From folders and names below them: the Vortex files if there are any, or else the others."""
    vortex = {f"{folder}/{name}" for folder, name in inside if name.endswith(".vortex")}
    return vortex or {
        f"{folder}/{name}"
        for folder, name in inside
        if _DATA_FILE.search(name)
        and not any(part[:1] in "._" and "=" not in part for part in name.split("/"))
    }


def _hive_folders(pattern: str, file: str) -> dict[str, str]:
    """Those that a pattern leads into, and those of its own that come directly before them."""
    folders, fixed = file.split("/")[:-1], pattern.rstrip("/").split("/")
    shared = len(list(itertools.takewhile(bool, map(operator.eq, folders, fixed))))
    while shared and _HIVE_FOLDER.fullmatch(folders[shared - 1]):
        shared -= 1
    matches = map(_HIVE_FOLDER.fullmatch, folders[shared:])
    return {unquote(match[1]): match[2] for match in matches if match}


def _natural_order(path: str) -> tuple[list[int | str], str]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path

"""The files that a job's paths stand for, and the data beside them that is left out."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import pyarrow as pa

from tailrace.kernels.errors import FileError, TransientError, UsageError
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.transient import with_retries
from tailrace.kernels.storage.urls import (
    filesystem,
    is_url,
    local_path,
    storage_errors,
    without_secrets,
)
from tailrace.pipeline.inputs import delta, hive, suffixes, table_folders
from tailrace.pipeline.inputs.formats import format_by_content
from tailrace.pipeline.inputs.parallel import in_parallel
from tailrace.pipeline.inputs.stores import (
    LocalStore,
    Matches,
    RemoteStore,
    Store,
    folders_of,
    literal_start,
)
from tailrace.pipeline.job import config

# Files and folders that writers leave beside their data: markers, summaries, logs and drafts.
_MARKER = re.compile(
    r"_(SUCCESS|report\.json|resume|(common_)?metadata|temporary([._-].*)?|(task_)?tmp(\..*)?"
    r"|delta_log|change_data|spark_metadata|impala_insert_staging|symlink_format_manifest"
    r"|(started|committed)_.*)|.*_\$folder\$|[^=]*\.(crc|_COPYING_)"
)
# Most paths have nothing that a marker or a hidden name starts or ends with, which is quick to see.
_MAY_HIDE = re.compile(r"/[._]|\$|\.crc|\._")
_NUMBER = re.compile("([0-9]+)")
_DIGITS_AS_ZEROS = str.maketrans("123456789", "0" * 9)
# A folder with several formats stands for its files of the first of these sets that it has.
_PREFERRED = ({"vortex"}, {"parquet", "arrow", "csv"}, {"jsonl"}, {"json"})
_FORMAT_NAMES = {"csv": "CSV", "jsonl": "JSON Lines"}


class FoundFile(NamedTuple):
    """What is known of an input before it is opened."""

    keys: dict[str, str]  # the key=value folders above it
    table_schema: pa.Schema | None = None  # that of the Delta table that it belongs to
    table_values: Mapping[str, pa.Array] = {}  # its values of that table's partition columns
    is_empty_table: bool = False  # if so, its address is the table's folder


class Found(NamedTuple):
    """The result of a search for input files. The keys of both fields are paths or URLs."""

    files: dict[str, FoundFile]
    left_out: dict[str, str]  # data in the searched folders that is not read, and why


def find_files(settings: config.Input, folder: Path) -> Found:
    """Finds the input's files, in the order of its patterns.

    Those of one folder or glob are sorted by name, with 2 before 10.
    """
    files: dict[str, FoundFile] = {}
    left_out: dict[str, str] = {}
    seen, identities = set[str](), functools.partial(_identities, functools.cache(os.path.realpath))
    for pattern in map(local_path, settings.path):
        is_remote = is_url(pattern)
        store = (
            RemoteStore(pattern, settings.storage_options)
            if is_remote
            else LocalStore(pattern, folder)
        )
        if len(settings.path) == 1 and (only_files := _in_plain_folder(store)):
            return Found(only_files, {})
        found = with_retries(functools.partial(_search, store, settings.format))
        if not found.files:
            where = without_secrets(store.pattern)
            others = [
                f"; {without_secrets(path)} is left out: {why}"
                for path, why in found.left_out.items()
            ]
            raise UsageError(
                f"input.path: there is no Vortex, Parquet, Arrow, CSV or JSON Lines file at {where}"
                + "".join(others[:1])
            )
        paths = _in_natural_order(found.files)
        for path, identity in zip(paths, identities(paths, store.plain_files(paths)), strict=True):
            if identity not in seen:
                seen.add(identity)
                files[path] = found.files[path]
        left_out |= found.left_out
    pairs = zip(left_out, identities([*left_out], set()), strict=True)
    unread = _in_natural_order([path for path, identity in pairs if identity not in seen])
    return Found(files, {without_secrets(path): left_out[path] for path in unread})


def searched_folders(patterns: Sequence[str], folder: Path) -> list[Path]:
    paths = (folder / os.path.expanduser(local_path(pattern)) for pattern in patterns)
    return [path.resolve() for path in paths if path.is_dir()]


def searched_globs(patterns: Sequence[str], folder: Path) -> list[str]:
    """The local globs among the input's paths, as absolute patterns."""
    local = (os.path.expanduser(local_path(p)) for p in patterns if not is_url(local_path(p)))
    pairs = (literal_start(pattern, folder) for pattern in local)
    return [os.path.join(glob.escape(os.path.realpath(root)), rest) for root, rest in pairs if rest]


def warn_of_missing_data(found: Found, options: Mapping[str, Any] | None) -> None:
    folders = {folder for folder in folders_of(found.files) if not is_url(folder)}
    for path in [path for path in found.files if "/part-" in path]:
        outputs = hive.possible_outputs(path)
        # Each look at a URL is a request, so there only the likeliest folder gets one.
        folders.update(outputs[-1:] if is_url(path) else outputs)
    states = in_parallel(lambda folder: _is_unfinished(folder, options), sorted(folders))
    for folder, is_unfinished in zip(sorted(folders), states, strict=True):
        if is_unfinished:
            problem = "is an unfinished output, so parts are missing"
            warnings.warn(f"{without_secrets(folder)} {problem}", stacklevel=4)
    by_cause: dict[str, list[str]] = {}
    for path, cause in found.left_out.items():
        by_cause.setdefault(cause, []).append(path)
    for cause, (first, *others) in by_cause.items():
        what = f"{first} and {len(others):,} more like it are" if others else f"{first} is"
        warnings.warn(f"{what} left out: {cause}", stacklevel=4)


def _is_unfinished(folder: str, options: Mapping[str, Any] | None) -> bool:
    if not is_url(folder):
        return os.path.isdir(f"{folder}/_resume") and not os.path.exists(f"{folder}/_report.json")
    store, path = filesystem(folder, options)
    with contextlib.suppress(FileError), storage_errors(folder):  # it may allow only the parts
        return store.isfile(f"{path}/_resume/plan.json") and not store.isfile(
            f"{path}/_report.json"
        )
    return False


def _in_plain_folder(store: Store) -> dict[str, FoundFile]:
    """A quicker `_search`, for a local folder of only Vortex or only Parquet files, in order.

    It gives nothing if there is more to consider: a subfolder, a link, other data or a table.
    """
    folder, names = store.pattern, _visible(store.flat_names())
    if not (names and suffixes.are_of_one_usual_format(names) and store.resolved(folder) == folder):
        return {}
    if table_folders.find_tables(store, Matches(folder, False, set(), [folder]), {folder: ()}):
        return {}
    paths = [f"{folder}/{name}" for name in _in_natural_order(names)]
    return dict.fromkeys(paths, FoundFile(hive.folder_keys(folder, f"{folder}/_")))


def _search(store: Store, wanted_format: str | None) -> Found:
    matches, left_out = store.matches(), dict[str, str]()
    outright = set(store.pattern.split("/"))

    def is_marker(path: str) -> bool:
        rest = path[len(matches.root) :]
        parts = rest.split("/") if matches.is_glob and _MAY_HIDE.search(f"/{rest}") else ()
        return any(_MARKER.fullmatch(part) and part not in outright for part in parts)

    matches = matches._replace(
        files={path for path in matches.files if not is_marker(path)},
        folders=[path for path in matches.folders if not is_marker(path)],
    )
    below = {folder: store.files_below(folder, left_out) for folder in matches.folders}
    formats = _formats(store, [f"{f}/{n}" for f, names in below.items() for n in _visible(names)])
    chosen = _choose(formats, wanted_format, left_out)
    tables = table_folders.find_tables(store, matches, below)
    if "vortex" in map(formats.get, chosen):  # a table's files have been converted
        tables = {}
    else:
        found = chosen | matches.files if matches.is_glob else chosen
        outside = [path for path in found if not path.endswith(".vortex")]
        if tables:
            outside = [path for path in outside if not table_folders.table_of(path, tables)]
        table_folders.refuse_links_into_tables(store, outside)
    files = _through_tables(store, matches, matches.files | chosen, tables)
    is_loose = (path for path in left_out if not table_folders.table_of(path, tables))
    return Found(files, {store.address(path): left_out[path] for path in is_loose})


def _visible(names: Sequence[str]) -> Sequence[str]:
    if not _MAY_HIDE.search("/".join(["", *names])):
        return names
    return [name for name in names if not _is_hidden(name)]


def _is_hidden(name: str) -> bool:
    """Vortex files have always been read below an underscore, so only known markers hide those."""
    return bool(_MAY_HIDE.search(f"/{name}")) and any(
        part.startswith(".")
        or _MARKER.fullmatch(part)
        or (part.startswith("_") and "=" not in part and not name.endswith(".vortex"))
        for part in name.split("/")
    )


def _formats(store: Store, paths: Collection[str]) -> dict[str, str]:
    """Returns the format of each path that holds data, or may.

    The format is "unknown" if only the name shows a file to be data, and "doubtful" if the file
    could as well be a copy or a note.
    """

    def by_content(path: str) -> str | None:
        try:
            kind = format_by_content(Location(store.address(path), store.options))
        except TransientError:
            raise
        except FileError:
            kind = None
        if not suffixes.is_untelling(path) or suffixes.stem(path) in stems:
            return "doubtful" if kind else None
        is_data = suffixes.is_named_like_a_part(path) or suffixes.data_format(
            path.rpartition(".")[0]
        )
        return "unknown" if kind is None and is_data else kind

    formats = suffixes.data_formats(paths)
    if all(formats.values()):
        return cast(dict[str, str], formats)
    unsure = [path for path, kind in formats.items() if not kind and suffixes.may_hide_data(path)]
    # A Vortex file beside the one that it was made from is no sign of a copy.
    named = (path for path, kind in formats.items() if unsure and kind in ("parquet", "arrow"))
    stems = set(map(suffixes.stem, named))
    formats.update(zip(unsure, in_parallel(by_content, unsure) if unsure else (), strict=True))
    return {path: kind for path, kind in formats.items() if kind}


def _choose(formats: Mapping[str, str], wanted: str | None, left_out: dict[str, str]) -> set[str]:
    """Chooses the files to read. Others go into `left_out`, unless read in another format."""
    asked = {wanted, "unknown" if wanted in ("csv", "jsonl") else None}
    present = set(formats.values())
    choices = (asked, {"json"} if wanted == "jsonl" else set(), *_PREFERRED)
    kinds = next((kinds for kinds in choices if kinds & present), set())
    if present <= kinds:
        return set(formats)
    chosen = {path for path, kind in formats.items() if kind in kinds}
    stems = set(map(suffixes.stem, chosen))
    for path, kind in formats.items():
        is_note = kind == "json" and not (
            "jsonl" in kinds or suffixes.is_named_or_placed_like_a_part(path)
        )
        if kind in kinds or is_note or (kind != "doubtful" and suffixes.stem(path) in stems):
            continue
        if kind in ("doubtful", "json"):
            left_out[path] = "its name leaves open whether it is data; if so, name it in input.path"
        elif kind == "unreadable":
            left_out[path] = "Tailrace does not read its format"
        elif kind == "unknown":
            left_out[path] = "it is not Vortex, Parquet or Arrow; if it is text, set input.format"
        else:
            left_out[path] = (
                f"the folder stands for its files of another format; read its "
                f"{_FORMAT_NAMES.get(kind, kind.title())} files instead with input.format: {kind}, "
                "or name these too in input.path"
            )
    return chosen


def _through_tables(
    store: Store, matches: Matches, paths: set[str], tables: Mapping[str, str]
) -> dict[str, FoundFile]:
    """Returns the files by address, with a Delta table's live files in place of those found."""

    @functools.cache
    def in_folder(folder: str) -> FoundFile:
        return FoundFile(hive.folder_keys(store.pattern, f"{folder}/_"))

    homes = {path: table_folders.table_of(path, tables) for path in paths} if tables else {}
    logged = {
        path
        for path, home in homes.items()
        if home is not None and tables[home] == table_folders.DELTA
    }
    loose = list(map(store.address, paths - logged))
    if len(folders_of(loose)) == 1:
        files = dict.fromkeys(loose, in_folder(loose[0].rpartition("/")[0]))
    else:
        files = {path: in_folder(path.rpartition("/")[0]) for path in loose}
    for table, kind in tables.items():
        is_whole = any(f"{table}/".startswith(f"{folder}/") for folder in matches.folders)
        inner = {folder for folder in matches.folders if folder.startswith(f"{table}/")}
        if not (is_whole or inner or table in homes.values()):
            continue
        if kind != table_folders.DELTA:
            _refuse_or_warn(without_secrets(store.address(table)), kind, is_whole or bool(inner))
            continue
        snapshot = delta.read_snapshot(store, table)
        own = in_folder(store.address(f"{table}/_").rpartition("/")[0]).keys
        named = {store.address(path) for path, home in homes.items() if home == table}
        prefixes = {store.address(folder).partition("::")[0]: kind for folder in inner}
        live = {
            address: FoundFile(own, snapshot.schema, values)
            for address, values in snapshot.files.items()
            if is_whole or address in named or table_folders.table_of(address, prefixes)
        }
        files |= live or {
            store.address(table): FoundFile(own, snapshot.schema, is_empty_table=True)
        }
    return files


def _refuse_or_warn(table: str, kind: str, is_folder: bool) -> None:
    problem = (
        f"{table} is a table of {kind}, whose metadata Tailrace does not read, "
        "so it cannot tell the live files from those that were replaced or never committed"
    )
    if is_folder and kind != table_folders.SPARK_STREAM:
        raise UsageError(
            f"input.path: {problem}; export its rows as Parquet, or list the live files"
        )
    warnings.warn(problem, stacklevel=2)


def _identities(resolved: Callable[[str], str], files: list[str], plain: set[str]) -> list[str]:
    """The `_identity` of each file. Where no link is involved, that is its own path."""
    if plain.issuperset(files) and all(resolved(path) == path for path in folders_of(files)):
        return files
    return [_identity(resolved, file, file in plain) for file in files]


def _identity(resolved: Callable[[str], str], file: str, is_plain: bool) -> str:
    """Returns a key that is equal for all paths to one file. `resolved` is a cached `realpath`."""
    if not is_plain and is_url(file):
        return file
    folder, _, name = file.rpartition("/")
    is_link = not is_plain and os.path.islink(file)
    return resolved(file) if is_link or not folder else f"{resolved(folder)}/{name}"


def _in_natural_order(paths: Iterable[str]) -> list[str]:
    ordered = sorted(paths)
    # If they differ only in the values of their digits, their numbers are in order already.
    shapes = "\0".join(ordered).translate(_DIGITS_AS_ZEROS).split("\0")
    if len(set(shapes)) < 2:
        return ordered
    return sorted(ordered, key=_with_numbers)


def _with_numbers(path: str) -> list[int | str]:
    parts: list[Any] = _NUMBER.split(path)
    parts[1::2] = map(int, parts[1::2])
    return parts

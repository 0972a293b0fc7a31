"""Files behind fsspec URLs."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from tailrace.kernels.errors import FileError, TailraceError, TransientError, UsageError
from tailrace.kernels.storage.transient import passing_cause

_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*:[^/@\s]*(?=@)")
_QUERY = re.compile(r"(https?://[^?\s]*\?)\S*=\S*")
_FETCH = "download the file, and read that"
_NO_RANGES = f"the server ignores requests for a range of bytes; {_FETCH}"


def is_url(path: str) -> bool:
    return "://" in path and bool(re.match(r"[\w+]+(::[\w+]+)*://", path))


def local_path(path: str) -> str:
    """A URL of the local file system as a plain path; anything else as it is."""
    protocol, is_local, rest = path.partition("://")
    if not is_local or protocol not in ("file", "local"):
        return path
    return rest if os.path.exists(rest) else unquote(rest)


def full_path(path: str | os.PathLike[str]) -> str:
    """The path of one file that a caller has named, with `~` and a `file://` URL resolved."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"path must be a str or a Path; got {path!r}")
    return os.path.expanduser(local_path(os.fspath(path)))


def file_name(path: str) -> str:
    """The path without a URL's protocol and query, or the stores that it is chained to."""
    return re.split(r"\?|::", path.split("://", 1)[1])[0] if is_url(path) else path


def child_url(url: str, name: str) -> str:
    """The URL of a file in that folder. Any stores that it is chained to stay at its end."""
    first, chained, outer = (
        url.partition("::") if "://" in url.partition("::")[0] else (url, "", "")
    )
    return f"{first.removesuffix('/')}/{name}{chained}{outer}"


def without_secrets(text: str) -> str:
    """Hides a URL's password, and a query string, which may be a signature."""
    if "://" not in text:
        return text
    return _QUERY.sub(r"\1***", _CREDENTIALS.sub("***", text))


def filesystem(url: str, options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """The file system, and the path within it."""
    import fsspec

    try:
        # A listing or a size that fsspec remembered could be out of date.
        found, path = fsspec.core.url_to_fs(url, **(options or {}))
        found.invalidate_cache()
    except (ImportError, TypeError, ValueError) as error:
        raise UsageError(without_secrets(f"{url}: {error}")) from None
    return found, path


def remote_info(url: str, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """What the store says of a file. It always has a `size`."""
    store, path = filesystem(url, options)
    with storage_errors(url):
        info: dict[str, Any] = store.info(path)
    if info.get("size") is None:
        raise FileError(
            without_secrets(f"{url}: the server does not give its size (Content-Length); {_FETCH}")
        )
    return info


@contextlib.contextmanager
def storage_errors(path: str) -> Iterator[None]:
    """Turns the errors of any store's client into a `FileError` that names the path."""
    try:
        yield
    except (TailraceError, MemoryError):
        raise
    except Exception as error:
        raise read_error(path, error) from None


def read_error(where: str, error: BaseException) -> FileError:
    passing = passing_cause(error)
    if isinstance(error, FileNotFoundError) and not passing:
        return FileError(without_secrets(f"{where}: No such file or directory"))
    if isinstance(error, ValueError) and "support range requests" in str(error):
        # fsspec's own message advises options that only its callers can set.
        return FileError(without_secrets(f"{where}: {_NO_RANGES}"))
    error = passing or error
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return (TransientError if passing else FileError)(without_secrets(f"{where}: {cause}"))

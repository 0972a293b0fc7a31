"""The on-disk cache of compiled kernels, shared by all processes of a user.

An entry is a header, the SHA-256 of its key and binary, then the binary. It appears by an atomic
rename, so racing writers are harmless, and one that fails its digest is compiled again.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import os
import re
import uuid
from pathlib import Path
from typing import Protocol

logger = logging.getLogger(__name__)

_HEADER = b"tailrace-kernel 1\n"
_DIGEST_BYTES = 32
_OWN_FILE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*("|<[./])', re.MULTILINE)
_FILE_OPTIONS = ("-I", "--include-path", "-include", "--pre-include")


class Compiler(Protocol):
    @property
    def identity(self) -> str:
        """All that shapes a binary besides source and options: version, target, fixed flags."""

    def compile(self, source: str, options: tuple[str, ...]) -> bytes: ...


def cache_directory() -> Path:
    if chosen := os.environ.get("TAILRACE_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tailrace"


def cached_binary(compiler: Compiler, source: str, options: tuple[str, ...] = ()) -> bytes:
    if _OWN_FILE.search(source) or any(option.startswith(_FILE_OPTIONS) for option in options):
        return compiler.compile(source, options)  # no key could cover those files
    key = hashlib.sha256(json.dumps([compiler.identity, options, source]).encode()).hexdigest()
    path = cache_directory() / f"{key}.kernel"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        binary = entry[len(_HEADER) + _DIGEST_BYTES :]
        if entry == _entry(key, binary):
            return binary
    binary = compiler.compile(source, options)
    _store(path, _entry(key, binary))
    return binary


def _entry(key: str, binary: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + binary).digest() + binary


def _store(path: Path, entry: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(entry)
        draft.replace(path)
    except OSError as error:
        logger.warning("A compiled kernel was not cached (set TAILRACE_CACHE_DIR): %s", error)
        with contextlib.suppress(OSError):
            draft.unlink()

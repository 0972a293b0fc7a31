"""What a file's name says of its format."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence

from tailrace.kernels.storage.urls import file_name

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_COMPRESSED = rf"(?:\.({'|'.join(_CODECS)}))?$"
_TEXT = re.compile(rf"\.([ct]sv|tab|txt|jsonl?|ndjson){_COMPRESSED}", re.IGNORECASE)
_DATA = {
    "vortex": re.compile(r"\.vortex$"),
    "parquet": re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE),
    "arrow": re.compile(r"\.(arrows?|feather|ipc)$", re.IGNORECASE),
    "csv": re.compile(rf"\.[ct]sv{_COMPRESSED}", re.IGNORECASE),
    "jsonl": re.compile(rf"(\.jsonl|\.ndjson|(^|/)part-[^/]*\.json){_COMPRESSED}", re.IGNORECASE),
    "json": re.compile(rf"\.json{_COMPRESSED}", re.IGNORECASE),
    "unreadable": re.compile(
        r"\.(orc|avro|([ct]sv|jsonl|ndjson|parquet)\.(xz|zip|7z|lzo))$", re.IGNORECASE
    ),
}
_USUAL = {".vortex": "vortex", ".parquet": "parquet"}
# Hive, Trino and Spark write files with no suffix, or one that names only a codec or an attempt.
_UNTELLING = re.compile(r"(^|/)[^./]+$|\.(snappy|gz|gzip|zstd?|lz4|br|deflate|c[0-9]{3})$")
_PART = re.compile(r"(^|/)([0-9]+_[0-9]+|part-)[^/]*$")
_IN_KEY_FOLDER = re.compile(r"=[^/]*/[^/]*$")
_PLAIN_TEXT = re.compile(rf"\.(txt|tab|dat){_COMPRESSED}", re.IGNORECASE)
_NO_TABLE = re.compile(
    r"\.(jpe?g|png|gif|webp|tiff?|svg|pdf|wav|mp[34]|flac|html?|xml|md|txt|log|ya?ml|py|npy)$",
    re.IGNORECASE,
)
_SUFFIXES = re.compile(
    r"(\.(vortex|parquet|parq|pq|arrows?|feather|ipc|[ct]sv|jsonl?|ndjson"
    r"|snappy|gz|gzip|bz2|zstd?|lz4|xz|zip|7z|lzo)){1,4}$",
    re.IGNORECASE,
)


def data_format(path: str) -> str | None:
    """Returns the format that a name shows, for a file that was found in a folder.

    Beside the formats there is "json", which may be JSON Lines or anything else; "unreadable", as
    ORC is; and "doubtful", for plain text that may be a part or a note.
    """
    start, dot, suffixes = path.rpartition("/")[2].partition(".")
    kind, is_plain_text = _by_name("part-" * (start[:5].lower() == "part-") + dot + suffixes)
    return "doubtful" if is_plain_text and is_named_or_placed_like_a_part(path) else kind


def data_formats(paths: Iterable[str]) -> dict[str, str | None]:
    """Returns the `data_format` of each path, and is quick for the formats that come in numbers."""
    return {path: _USUAL.get(path[path.rfind(".") :]) or data_format(path) for path in paths}


def are_of_one_usual_format(names: Sequence[str]) -> bool:
    """Whether the names, which have no folder, all end in `.vortex` or all in `.parquet`."""
    text = "/".join([*names, ""])
    return any(text.count(f"{suffix}/") == len(names) for suffix in _USUAL)


@functools.lru_cache(64)
def _by_name(name: str) -> tuple[str | None, bool]:
    """Returns the format and whether it is plain text. `name` is cut down, so the cache hits."""
    kinds = (kind for kind, suffix in _DATA.items() if suffix.search(name))
    return next(kinds, None), bool(_PLAIN_TEXT.search(name))


def may_hide_data(path: str) -> bool:
    """Whether its first bytes are worth a look. Those of a picture or a page are not."""
    return not _NO_TABLE.search(path)


def is_untelling(path: str) -> bool:
    """Whether only its first bytes can show that it is data."""
    return bool(_UNTELLING.search(path))


def is_named_like_a_part(path: str) -> bool:
    return bool(_PART.search(path))


def is_named_or_placed_like_a_part(path: str) -> bool:
    return is_named_like_a_part(path) or bool(_IN_KEY_FOLDER.search(path))


def text_suffix(path: str) -> str | None:
    """Returns the suffix, such as "tsv", if it is that of a text format."""
    match = _TEXT.search(file_name(path))
    return match[1].lower() if match else None


def text_codec(path: str) -> str | None:
    match = re.search(_COMPRESSED, file_name(path).lower())
    return _CODECS.get(match[1]) if match else None


def stem(path: str) -> str:
    """Returns the path without the suffixes that name its format and its codec."""
    return _SUFFIXES.sub("", path)

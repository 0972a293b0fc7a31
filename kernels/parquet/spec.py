"""The format's constants: its magic, and its numbers for types, codecs, encodings and pages."""

from __future__ import annotations

import enum

MAGIC = b"PAR1"  # a file begins and ends with this


class _Numbered(enum.IntEnum):
    @classmethod
    def named(cls, number: int) -> str:
        """Returns a number's name, or describes a number that is newer than this list."""
        return cls(number).name if number in list(cls) else f"{cls.__name__.lower()} {number}"


class Physical(enum.IntEnum):
    """The types in which Parquet stores values."""

    BOOLEAN = 0
    INT32 = 1
    INT64 = 2
    INT96 = 3
    FLOAT = 4
    DOUBLE = 5
    BYTE_ARRAY = 6
    FIXED_LEN_BYTE_ARRAY = 7


class Codec(_Numbered):
    UNCOMPRESSED = 0
    SNAPPY = 1
    GZIP = 2
    LZO = 3
    BROTLI = 4
    LZ4 = 5  # in Hadoop's framing, or else as LZ4_RAW
    ZSTD = 6
    LZ4_RAW = 7


class Encoding(_Numbered):
    PLAIN = 0
    PLAIN_DICTIONARY = 2
    RLE = 3
    BIT_PACKED = 4
    DELTA_BINARY_PACKED = 5
    DELTA_LENGTH_BYTE_ARRAY = 6
    DELTA_BYTE_ARRAY = 7
    RLE_DICTIONARY = 8
    BYTE_STREAM_SPLIT = 9
    ALP = 10


class PageType(enum.IntEnum):
    DATA = 0
    INDEX = 1
    DICTIONARY = 2
    DATA_V2 = 3

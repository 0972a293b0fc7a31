"""What CSV and JSON Lines share: text that may be compressed, in blocks of whole rows.

Opening such a file parses all of it. That is how its rows are counted, and how a column's type
comes from all its values rather than from the first few.
"""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime.device import Ints
from tailrace.pipeline.inputs.cursor import BlockReader
from tailrace.pipeline.inputs.host_file import HostFile
from tailrace.pipeline.inputs.suffixes import text_codec

BLOCK_BYTES = 16 << 20
MAX_ROW_BYTES = 1 << 28


def parsed_together(columns: int) -> int:
    """Returns the bytes for one of PyArrow's threads, which pays for each column however short."""
    return max(1 << 20, columns << 10)


class TextFile(HostFile):
    """A file of text. A subclass finds its blocks, and says how to parse one."""

    _encoding = "utf-8"
    _start = 0  # the offset of the first block in the text
    _sizes: Ints  # the size of each block in bytes

    @abstractmethod
    def _parser(self, schema: pa.Schema) -> Callable[[bytes, int], pa.Table]:
        """Returns a function that parses those columns from a block's text and its number."""

    @abstractmethod
    def common_field(self, a: pa.Field, b: pa.Field) -> pa.Field | None:
        """Returns the field that would be inferred if the rows of two files were in one."""

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        return self._sizes

    @contextlib.contextmanager
    def _reader(self, schema: pa.Schema) -> Iterator[BlockReader]:
        parse, at = self._parser(schema), 0
        starts = self._start + np.cumsum(self._sizes) - self._sizes

        def read_block(block: int) -> Iterator[pa.Table]:
            nonlocal at
            start, size = int(starts[block]), int(self._sizes[block])
            if stream.seekable():
                at = stream.seek(start)
            for skipped in range(at, start, BLOCK_BYTES):
                stream.read(min(BLOCK_BYTES, start - skipped))
            at = start + size
            yield parse(stream.read(size), block)

        with self._open() as stream:
            yield read_block

    @contextlib.contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        """Opens the file's text, decompressed and as UTF-8."""
        with self.location.open() as stream:
            codec = text_codec(self.location.path)
            plain = pa.CompressedInputStream(stream, codec) if codec else stream
            yield pa.transcoding_input_stream(plain, self._encoding, "utf-8")

    def _split(
        self, data: bytes, stream: pa.NativeFile, last_row_end: Callable[[bytes], int], hint: str
    ) -> Iterator[tuple[bytes, bool]]:
        """Yields each block, and whether it is the last. `data` is what has been read already."""
        while more := stream.read(BLOCK_BYTES):
            if end := last_row_end(data):
                yield data[:end], False
            elif len(data) > MAX_ROW_BYTES:
                raise FileError(f"{self.location}: a row is over {MAX_ROW_BYTES:,} bytes; {hint}")
            data = data[end:] + more
        yield data, True

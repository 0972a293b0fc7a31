"""Parquet chunks that have no kernel, and files that nothing here can read."""

import base64
import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest
from support.compare import assert_same

import tailrace
from tailrace.kernels.parquet import file, host, table
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import Unsupported
from tailrace.pipeline.inputs import parquet

N = np.arange(1200)
TABLE = pa.table(
    {
        "n": N,
        "s": pa.array([f"word {k % 5}" for k in N], mask=N % 7 == 0),
        "l": [[k] * (k % 3) for k in N],
    }
)
BROTLI = ("s", "BROTLI", "it has no kernel")


@pytest.fixture
def path(tmp_path):
    codecs = {"n": "none", "s": "brotli", "l.list.element": "none"}
    pq.write_table(TABLE, tmp_path / "t.parquet", 300, compression=codecs)
    return tmp_path / "t.parquet"


@pytest.fixture
def on_host(monkeypatch):
    """The row group and the columns of each time that PyArrow starts to decode."""
    calls, pieces = [], host.HostReader.pieces

    def noted(self, group):
        calls.append((group, *self._columns))
        return pieces(self, group)

    monkeypatch.setattr(host.HostReader, "pieces", noted)
    return calls


@pytest.mark.parametrize("dictionaries", [False, True])
def test_only_the_column_without_a_kernel_falls_back(kernel_backend, path, on_host, dictionaries):
    names, rows = ["l", "s", "n"], slice(250, 700)
    with pytest.warns(RuntimeWarning, match=r"t\.parquet: the CPU decoded BROTLI in 's'"):
        found = tailrace.read(path, names, None, rows, kernel_backend, dictionaries=dictionaries)
    assert found.to_arrow().to_pylist() == TABLE[rows].select(names).to_pylist()
    assert pa.types.is_dictionary(found["s"].type) == dictionaries
    assert found.report.fallbacks == [BROTLI]
    assert sorted(on_host) == [(0, 1), (1, 1), (2, 1)]


def test_chunks_of_both_decoders_are_joined(kernel_backend, tmp_path, on_host, monkeypatch):
    """No writer at hand changes its codec between row groups."""
    chunks = [(0, 1), (1, 2), (2, 1), (3, 1)]
    missing = dict.fromkeys(chunks, Unsupported("LZO", "it has no kernel"))
    monkeypatch.setattr(table, "unsupported", lambda *_: missing)
    pq.write_table(TABLE, tmp_path / "t.parquet", 300, compression="none")
    with pytest.warns(RuntimeWarning, match="LZO in 's', 'l'"):
        found = tailrace.read(tmp_path / "t.parquet", rows=slice(5, -5), backend=kernel_backend)
    assert found.to_arrow().to_pylist() == TABLE[5:-5].to_pylist()
    assert sorted(on_host) == chunks


def test_fused_dispatch_refuses_them(kernel_backend, path):
    with pytest.raises(tailrace.TailraceError, match=r"column 's': .*cannot decode BROTLI"):
        tailrace.read(path, backend=kernel_backend, dispatch="fused")
    found = tailrace.read(path, ["n"], backend=kernel_backend, dispatch="fused")
    assert_same(found, TABLE.select(["n"]))


def test_a_jobs_partitions_share_one_footer_and_decode_each_row_group_once(
    kernel_backend, path, on_host, monkeypatch
):
    parsed, parse = [], file.Footer
    monkeypatch.setattr(file, "Footer", lambda *given: parsed.append(given) or parse(*given))
    monkeypatch.setattr(parquet, "_PACE", parquet._PACE._replace(nbytes=500))
    options = {"backend": kernel_backend, "executor": "local", "partition_rows": 100}
    dataset = tailrace.scan(path, ["n", "s"], "n >= 0", **options)
    with pytest.warns(RuntimeWarning, match="BROTLI"):
        assert_same(dataset.to_arrow(), TABLE.select(["n", "s"]))
    assert [tuple(item.values()) for item in dataset.report["fallbacks"]] == [BROTLI]
    assert (len(parsed), on_host) == (1, [(group, 1) for group in range(4)])
    tailrace.read(path, ["n"], backend=kernel_backend)
    assert len(parsed) == 1


def test_a_kept_footer_is_not_used_for_other_bytes(tmp_path, monkeypatch):
    """A file can be written twice within one tick of its file system's clock."""
    path, version = tmp_path / "t.parquet", None
    for name in "ab":
        pq.write_table(pa.table({name: [1]}), path)
        version = version or Location(str(path)).pinned().version
        monkeypatch.setattr(Location, "_current_version", lambda _, version=version: version)
        assert tailrace.read(path, backend="cpu").column_names == [name]


@pytest.mark.parametrize("codec", ["none", "brotli"])
def test_a_wrong_checksum_names_the_column(backend, tmp_path, codec):
    path, options = tmp_path / "t.parquet", {"use_dictionary": False, "write_page_checksum": True}
    pq.write_table(TABLE, path, compression=codec, **options)
    chunk, data = pq.read_metadata(path).row_group(0).column(1), bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(data)
    with pytest.raises(tailrace.TailraceError, match=r"t\.parquet. column 's': .*(CRC|checksum)"):
        tailrace.read(path, backend=backend)


class KeysInTheClear(encryption.KmsClient):
    def wrap_key(self, key, _):
        return base64.b64encode(key)


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_an_encrypted_file_says_so(backend, tmp_path, plaintext_footer):
    keys = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["s"]}, plaintext_footer=plaintext_footer
    )
    properties = encryption.CryptoFactory(lambda _: KeysInTheClear()).file_encryption_properties(
        encryption.KmsConnectionConfig(), keys
    )
    path = tmp_path / "unnamed"
    pq.write_table(TABLE, path, compression="none", encryption_properties=properties)
    refused = pytest.raises(tailrace.TailraceError, match=r"unnamed: .*it is encrypted")
    with refused:
        tailrace.read(path, backend=backend)
    with contextlib.nullcontext() if plaintext_footer else refused:
        assert_same(tailrace.read(path, ["n"], backend=backend), TABLE.select(["n"]))

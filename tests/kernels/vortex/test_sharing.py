"""What the columns and chunks of a read share: waits, dictionaries and threads."""

import multiprocessing

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.compare import assert_same

import tailrace
from tailrace.kernels.decode.node import STRETCH

NAMES = [f"c{k}" for k in range(11)]


def coded(values, count, *chunks):
    codes = hm.chunked(*(hm.flat(hm.primitive(chunk, "u1"), len(chunk)) for chunk in chunks))
    return hm.Layout("vortex.dict", codes.rows, [hm.flat(values, count), codes])


def write_strings(path, layouts):
    kind = pa.struct(dict.fromkeys(NAMES, pa.string()))
    return hm.write_root(path, kind, hm.Layout("vortex.struct", 3, layouts))


def dictionaries():
    return [coded(hm.varbin(["a" * k, "bc"]), 2, [1, 0], [0]) for k in range(len(NAMES))]


def test_columns_of_strings_wait_for_their_sizes_together(tmp_path, device, monkeypatch):
    path, waits, download = (
        write_strings(tmp_path / "x.vortex", dictionaries()),
        [],
        device.download,
    )
    monkeypatch.setattr(device, "download", lambda array: waits.append(1) or download(array))
    tailrace.read(path, NAMES[:1], backend=device.backend)
    alone = len(waits)
    table = tailrace.read(path, backend=device.backend)
    assert len(waits) == 2 * alone
    assert_same(table, pa.table({name: ["bc", "a" * k, "a" * k] for k, name in enumerate(NAMES)}))


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (coded(hm.varbin(["a", "b"], [0, 9, 2]), 2, [1, 0, 0]), "an offset runs backwards"),
        (coded(hm.varbin(["a", "b"]), 2, [1, 2, 0]), "a code lies outside"),
    ],
)
def test_damage_is_blamed_on_its_own_column(damaged, cause, tmp_path, kernel_backend):
    layouts = dictionaries()
    layouts[9] = damaged
    with pytest.raises(tailrace.TailraceError, match=f"column 'c9'.*{cause}"):
        tailrace.read(write_strings(tmp_path / "x.vortex", layouts), backend=kernel_backend)


def tokens(lengths, codes, validity=()):
    """FSST with the one symbol "abc", whose code is 0."""
    offsets = hm.primitive(np.cumsum([0, *codes]), "u4")
    buffers = [b"abc".ljust(8, b"\0"), b"\3", bytes(sum(codes))]
    metadata = hm.message({1: hm.ptype("u4"), 2: hm.ptype("u4")})
    children = [hm.primitive(lengths, "u4"), offsets, *validity]
    return hm.Array("vortex.fsst", metadata, buffers, children)


@pytest.mark.parametrize(("count", "launches"), [(2, 5), (STRETCH, 5), (STRETCH + 1, 7)])
def test_a_small_dictionary_of_tokens_is_not_counted(count, launches, tmp_path, kernel_backend):
    repeats, wanted = np.arange(count) % 5, np.arange(count)[::-1]
    codes = hm.flat(hm.primitive(wanted, "u2"), count)
    children = [hm.flat(tokens(3 * repeats, repeats), count), codes]
    layout = hm.Layout("vortex.dict", count, children, metadata=hm.message({1: hm.ptype("u2")}))
    path = hm.write_column(tmp_path / "x.vortex", pa.string(), layout)
    table = tailrace.read(path, backend=kernel_backend)
    assert table["x"].to_arrow().to_pylist() == ["abc" * k for k in repeats[wanted]]
    assert table.report.launches == launches
    assert_same(
        tailrace.read(path, backend=kernel_backend, dispatch="standalone"), table.to_arrow()
    )


@pytest.mark.parametrize("lengths", [[3, 4], [2**30, 3], [2**32 - 1, 7]])
def test_its_lengths_cannot_lead_outside_its_room(lengths, tmp_path, kernel_backend):
    path = hm.write_column(
        tmp_path / "x.vortex", pa.string(), coded(tokens(lengths, [1, 1]), 2, [1])
    )
    with pytest.raises(tailrace.TailraceError, match="string lengths disagree"):
        tailrace.read(path, backend=kernel_backend)


def own_dictionaries(path, dictionaries):
    """Each chunk has a dictionary of that many values, and takes them all, the last first."""
    chunks = [hm.flat(hm.dictionary(range(n)[::-1], values, n), n) for values, n in dictionaries]
    return hm.write_column(path, pa.string(), hm.chunked(*chunks))


@pytest.mark.parametrize("has_nulls", [False, True])
def test_nor_are_small_dictionaries_of_chunks(has_nulls, tmp_path, kernel_backend):
    dictionaries, expected = [], []
    for repeats in map(np.array, ([2, 0, 1], [0], np.arange(70) % 7, [5] * 32, [1, 9])):
        is_valid = (np.arange(len(repeats)) % 3 != 1) | (not has_nulls)
        validity = [hm.bools(is_valid)] * has_nulls
        dictionaries.append((tokens(3 * repeats, repeats, validity), len(repeats)))
        expected += ["abc" * k if ok else None for k, ok in zip(repeats, is_valid, strict=True)][
            ::-1
        ]
    path = own_dictionaries(tmp_path / "x.vortex", dictionaries)
    table = tailrace.read(path, backend=kernel_backend)
    assert table["x"].to_arrow().to_pylist() == expected
    assert table.report.launches == 5


def test_one_chunks_lengths_cannot_lead_into_anothers_room(tmp_path, kernel_backend):
    sound, damaged = (tokens([3, 3], [1, 1]), 2), (tokens([3, 40], [1, 1]), 2)
    path = own_dictionaries(tmp_path / "x.vortex", [sound, damaged, sound])
    with pytest.raises(tailrace.TailraceError, match="string lengths disagree"):
        tailrace.read(path, backend=kernel_backend)


def test_a_plain_dictionary_is_read_where_it_lies(tmp_path, kernel_backend):
    def read(*layouts):
        path = hm.write_column(tmp_path / "x.vortex", pa.int64(), hm.chunked(*layouts))
        table = tailrace.read(path, backend=kernel_backend)
        return table["x"].to_arrow().to_pylist(), table.report.launches

    first = coded(hm.primitive([7, 8, 9], "i8", [hm.bools([1, 0, 1])]), 3, [2, 1], [0])
    assert read(first) == ([9, None, 7], 1)
    second = coded(hm.primitive([4, 5, 6], "i8", [hm.bools([0, 1, 1])]), 3, [2, 0])
    assert read(first, second) == ([9, None, 7, 6, None], 2)
    with pytest.raises(tailrace.TailraceError, match="a code lies outside"):
        read(coded(hm.primitive([7], "i8"), 1, [0], [1]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_cpu_backend_in_a_fork(write):
    path = write({"n": np.arange(1000)})

    def read():
        assert_same(tailrace.read(path, backend="cpu"), pa.table({"n": np.arange(1000)}))

    read()
    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0

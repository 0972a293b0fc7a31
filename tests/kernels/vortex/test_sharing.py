"""What the columns and chunks of a read share: waits, dictionaries and threads."""

import multiprocessing

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.compare import assert_same

import tailrace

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

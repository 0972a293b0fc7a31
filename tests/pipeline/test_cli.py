import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import read_with_vortex
from support.pco_streams import with_later_pco

from tailrace.kernels.runtime.backends import find_gpus


def tailrace(*arguments, folder=None):
    command = [sys.executable, "-m", "tailrace", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_import_and_help_load_nothing_heavy():
    script = """
import sys, tailrace, tailrace.pipeline.cli.commands as cli
cli.commands(["--help"], standalone_mode=False)
print(sorted({"cuda", "cupy", "dask", "numba", "numpy", "pyarrow", "vortex"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "demo" in output
    assert output.endswith("\n[]\n")


@pytest.mark.parametrize("expected", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_demo_prints_moments(tmp_path, expected, monkeypatch):
    if expected == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = tailrace("demo", folder=tmp_path)
    assert result.returncode == 0, result.stderr
    assert f"Backend: {expected} (" in result.stderr
    assert "Dashboard: http://127.0.0.1:" in result.stderr
    assert "200,000 of 200,000 rows" in result.stderr
    assert "Traceback" not in result.stderr
    header, *rows = (line.split() for line in result.stdout.splitlines())
    assert (header[3], len(rows)) == ("m0", 10)
    cell = read_with_vortex(tmp_path / "tailrace-demo/data/demo.vortex").to_pylist()[5]
    z = np.linspace(cell["left"], cell["right"], 100_001)
    eta = np.polyval([cell[name] for name in ("c3", "c2", "c1", "c0")], z)
    assert float(rows[5][3]) == pytest.approx(np.trapezoid(np.exp(-(z**2 + eta**2) / 2), z), 1e-8)


def test_exit_status_and_messages(tmp_path):
    (tmp_path / "job.yaml").write_text("input: {path: x.vortex}")
    (tmp_path / "x.vortex").write_text("VTXF and no more than that")
    for arguments, status, message in [
        (["run", "absent.yaml"], 2, "absent.yaml: No such file"),
        (["run", "job.yaml", "--set", "cluster.backend=tpu"], 2, "cluster.backend: "),
        (["run", "job.yaml", "--set", "cluster"], 2, "KEY=VALUE"),
        (["run", "job.yaml"], 1, "x.vortex: it is truncated"),
        (["explain", "x.vortex"], 1, "x.vortex: it is truncated"),
        (["explain", "."], 2, "it is not a Vortex file, nor a Parquet file"),
        (["explain", "memory://a/b.vortex"], 1, "memory://a/b.vortex: No such file"),
    ]:
        result = tailrace(*arguments, folder=tmp_path)
        assert (result.returncode, result.stdout) == (status, "")
        assert message in result.stderr
        assert "Traceback" not in result.stderr


def test_explain_shows_shapes_and_fallbacks_as_plain_text(write):
    noise = np.random.default_rng(0).normal(size=3000).cumsum()
    path = write({"\x1b[2Jn": np.arange(3000), "x": noise}, compact=True)
    output = tailrace("explain", with_later_pco(path)).stdout
    assert "\\x1b[2Jn" in output
    assert ["fused", "sequence"] in [line.split()[-2:] for line in output.splitlines()]
    assert "The CPU decodes part of 'x': vortex.pco" in output


def test_explain_shows_parquets_pages_and_fallbacks(tmp_path):
    table, path = pa.table({"\x1b[2Jn": np.arange(300), "l": [["a"]] * 300}), tmp_path / "unnamed"
    codecs = {"\x1b[2Jn": "zstd", "l.list.element": "brotli"}
    options = {"use_dictionary": False, "data_page_version": "1.0", "max_rows_per_page": 50}
    pq.write_table(table, path, 100, compression=codecs, **options)
    groups = map(pq.read_metadata(path).row_group, range(3))
    stored = sum(group.column(0).total_compressed_size for group in groups)
    output = tailrace("explain", path).stdout
    first, pages = (line.split() for line in output.splitlines()[1:3])
    assert (first[:3], first[4]) == (["\\x1b[2Jn", "6", f"{stored:,}"], "ZSTD")
    assert pages == ["6", "v1", "PLAIN"]
    assert "The CPU decodes part of 'l': BROTLI in 3 of 3 row groups" in output


def test_convert(tmp_path):
    (tmp_path / "in.txt").write_text("a|b\n1|x\n")
    arguments = "convert", "in.txt", "out.vortex", "--set", "input.csv.delimiter=|"
    assert tailrace(*arguments, folder=tmp_path).stderr == "1 rows written to out.vortex\n"
    assert read_with_vortex(tmp_path / "out.vortex").to_pydict() == {"a": [1], "b": ["x"]}
    assert tailrace(*arguments, folder=tmp_path).returncode == 2


@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_devices(has_gpu, monkeypatch):
    if not has_gpu:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = tailrace("devices")
    assert result.returncode == 0
    assert result.stdout.startswith("cuda:0 " if has_gpu else "No usable GPU: ")
    found = json.loads(tailrace("devices", "--json").stdout)
    assert len(found["devices"]) == len(found["peer_access"]) == find_gpus().visible * has_gpu
    assert (found["format_version"], found["problem"] is None) == (1, has_gpu)


def test_devices_keeps_the_keys_of_format_1(device):
    stored = json.loads((Path(__file__).parent / "stored/devices-1.json").read_text())
    assert stored.keys() <= json.loads(tailrace("devices", "--json").stdout).keys()
    (then,), now = stored["devices"], device.describe()
    assert then.keys() <= now.keys()
    assert then["limits"].keys() <= now["limits"].keys()

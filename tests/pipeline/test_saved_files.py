"""Tables of cells and jobs, as people and spreadsheets save them."""

import math

import numpy as np
import pytest

import tailrace
from tailrace.pipeline.inputs import text_file
from tailrace.pipeline.inputs.discovery import find_files
from tailrace.pipeline.job.config import Input
from tailrace.pipeline.job.loading import load_job

HEADER = "subject,left,right,c0,c1,c2,c3\n"
CLEAN = HEADER + "1,-inf,-1.5,0.25,1,0,0\n2,-1.5,2,0.5,-1,0.125,0\n3,2,inf,1,2.5e-3,0,0\n"
CELLS = [
    [-math.inf, -1.5, 0.25, 1, 0, 0],
    [-1.5, 2, 0.5, -1, 0.125, 0],
    [2, math.inf, 1, 0.0025, 0, 0],
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": "".join(
        f'"{line}"\n' for line in EUROPEAN.replace(";", '","').splitlines()
    ),
    "upper case": CLEAN.replace(HEADER, HEADER.upper()),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Cells, as of May\n\n" + CLEAN,
    "padded title": "Cells;;;;;;\n;;;;;;\n" + EUROPEAN.replace("left", "Left"),
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("0\n", "0\n,,,,,,\n\n  \n"),
    "infinity": CLEAN.replace("-inf", "-Inf").replace(",inf", ",Infinity"),
}


@pytest.fixture
def run(tmp_path, cluster_clients):
    def run_on(*texts, **options):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.csv").write_bytes(
                text.encode() if isinstance(text, str) else text
            )
        steps = [{"moments": {"max_degree": 1}}, {"select": ["subject", "m1", "status"]}]
        job = {
            "input": {"path": tmp_path, **options},
            "steps": steps,
            "cluster": {"backend": "cpu"},
        }
        return tailrace.run(job, cluster_clients(False)).to_arrow().to_pydict()

    return run_on


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_saved_table_gives_what_a_clean_one_does(run, text):
    m1 = tailrace.moments(np.array(CELLS), 1, backend="cpu").values[:, 1].tolist()
    assert run(text) == {"subject": [1, 2, 3], "m1": m1, "status": [0] * 3}
    assert run(CLEAN, text)["m1"] == m1 * 2


def test_a_column_may_turn_fractional_late(run, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 256)
    found = run(HEADER + "1,0,1,0,1,0,0\n" * 100 + ",,,,,,\n" * 100 + "2,0,1,0.5,1,0,0\n")
    last = tailrace.moments(np.array([[0, 1, 0.5, 1, 0, 0]]), 1, backend="cpu").values[0, 1]
    assert (len(found["m1"]), found["m1"][-1]) == (101, last)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.5", "#NUM!"), r"'c0' of .*0\.csv is text because row 2 has '#NUM!'"),
        (HEADER.replace(",", ";") + "1;0;1,250;0;1;0;0\n", "'1,250'; set input.csv.decimal_point"),
        (EUROPEAN.replace("0,5", "1.000,5"), "row 2 has '1.000,5'"),
        (CLEAN.replace("c3", "c4"), "no column 'c3'"),
        ("Title\n" + CLEAN.replace("c3", "c4"), "Expected 1 columns.*skip_rows skips a title"),
    ],
)
def test_what_cannot_be_known_is_named(run, text, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        run(text)


def test_a_job_that_fits_the_file_as_it_is_gets_it_as_it_is(tmp_path, run):
    (tmp_path / "0.csv").write_text(EUROPEAN.replace("left", "Left"))
    rows = tailrace.scan(tmp_path)
    assert str(rows.select("Left").schema.types[0]) == "string"
    assert str(rows.moments().schema.field("left").type) == "double"
    assert run(CLEAN + ",,,,,,\n", csv={"skip_empty_rows": False})["status"] == [0, 0, 0, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_job_is_the_same_job(tmp_path, encoding):
    text = "input:\r\n  path: a\r\n  partition_rows: 1e6\r\ncluster: {device_memory_limit: 2e9}\r\n"
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    job, _ = load_job(tmp_path / "job.yaml")
    assert (job.input.partition_rows, job.cluster.memory_limit(None)) == (10**6, 2 * 10**9)


def test_a_bad_key_is_given_with_its_line(tmp_path):
    text = "input: {path: a}\nsteps:\n  - moments\n  - moments:\n      degree: 3\non_eror: skip\n"
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(tailrace.TailraceError) as raised:
        load_job(tmp_path / "job.yaml", {"input.partition_rows": 1.5})
    starts = [line.rpartition(": ")[0][:34] for line in str(raised.value).splitlines()[1:]]
    assert starts == [
        "  input.partition_rows",
        "  line 5: steps.1.moments.degree: ",
        "  line 6: on_eror: unknown key (di",
    ]


def test_paths_may_have_spaces_brackets_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("my data [v2]/a (1).csv", "run[12]/a.txt", "run1/b.csv"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    for pattern in ("~/my data [v2]/*.csv", "my data [v2]/a (1).csv", "~/my data [v2]"):
        assert list(find_files(Input(path=[pattern]), tmp_path).files) == [
            f"{tmp_path}/my data [v2]/a (1).csv"
        ]
    assert list(find_files(Input(path=["run[12]/*.csv"]), tmp_path).files) == [
        f"{tmp_path}/run1/b.csv"
    ]

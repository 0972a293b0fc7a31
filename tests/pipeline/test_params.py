"""A job's `params`: where values come from, and what they are in paths, in SQL and in outputs."""

import datetime
import decimal
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.command import command
from support.sql import assert_like_duckdb, duck

import tailrace
from tailrace.kernels.errors import UsageError

HERE = {"backend": "cpu", "executor": "local"}
FIRST_DAY = datetime.date(2026, 1, 30)
SALES = pa.table(
    {
        "n": range(12),
        "day": [FIRST_DAY + datetime.timedelta(n // 4) for n in range(12)],
        "code": ["007", "7", "x' OR 'a'='a"] * 4,
    }
)
SHOPS = pa.table({"n": range(12), "size": [n % 5 for n in range(12)]})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in/2026-01-31").mkdir(parents=True)
    pq.write_table(SALES, "sales.parquet", row_group_size=4)
    pq.write_table(SHOPS, "in/2026-01-31/shops.parquet")
    return tmp_path


def run(declared, params=None, path="sales.parquet", mode=(), **keys):
    source = {} if "sql" in keys else {"input": {"path": path}}
    job = {"params": declared, "cluster": HERE, **source, **keys}
    return tailrace.run(job, params=params, **dict.fromkeys(mode, True))


def value_of(declared, params=None):
    steps = [{"derive": {"x": "$x"}}]
    return run({"x": declared}, params, steps=steps).to_arrow()["x"][0].as_py()


def test_every_expression_of_every_step_takes_values(cluster_clients):
    job = {
        "params": {"day": {"type": "date"}, "k": {"type": "integer"}, "most": 4},
        "input": {"path": "sales.parquet"},
        "steps": [
            {"filter": "day >= $day"},
            {"derive": {"m": "n * $k"}},
            {
                "join": {
                    "input": {"path": "in/${day}"},
                    "steps": [{"filter": "size < $most"}],
                    "on": "n",
                    "condition": "m > $most * $k",
                }
            },
            {"distinct": {"by": "n // $k", "order": "n % $k DESC"}},
            {"aggregate": {"by": "n % $most AS r", "values": {"s": "sum(m + $k) + $most"}}},
            {"sort": ["s * -$k DESC NULLS LAST", "r"]},
        ],
        "cluster": {"backend": "cpu"},
    }
    # The same text with another value must not be served from a cache of plans.
    for k in (2, 3):
        found = tailrace.run(job, cluster_clients(False), params={"day": "2026-01-31", "k": k})
        query = f"""
            with kept as (
              select n, n * {k} as m from t join u using (n)
              where day >= date '2026-01-31' and size < 4 and n * {k} > 4 * {k}
              qualify row_number() over (partition by n // {k} order by n % {k} desc) = 1
            ) select n % 4 as r, sum(m + {k}) + 4 as s from kept group by r order by s, r"""
        assert_like_duckdb(found.to_arrow(), duck(query, t=SALES, u=SHOPS))


def test_a_limit_takes_values():
    declared = {"top": 3, "skipped": {"type": "integer"}}
    for limit, rows in [("$top", [11, 10]), ({"count": 3, "offset": "$skipped"}, [7, 6, 5])]:
        steps = [{"sort": "n DESC"}, {"limit": limit}]
        found = run(declared, {"top": "2", "skipped": 4}, steps=steps)
        assert found.to_arrow()["n"].to_pylist() == rows


def test_a_query_takes_values_and_so_do_its_paths():
    text = "FROM s JOIN 'in/${day}/*.parquet' USING (n) WHERE day = $day ORDER BY n LIMIT $rows"
    declared = {"day": FIRST_DAY, "rows": 2, "name": "sales"}
    keys = {"sql": f"SELECT n, size {text}", "tables": {"s": "${name}.parquet"}}
    found = run(declared, {"day": "2026-01-31"}, **keys).to_arrow()
    assert found.to_pydict() == {"n": [4, 5], "size": [4, 0]}


@pytest.mark.parametrize("declared", [{"type": "date"}, None])
def test_a_date_prunes(declared):
    result = run({"day": declared}, {"day": "2026-01-31"}, steps=[{"filter": "day = $day"}])
    assert result.to_arrow()["n"].to_pylist() == [4, 5, 6, 7]
    assert result.report["input_rows"] == 4


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        (None, "007", "007"),
        (None, "null", "null"),
        (None, "{a: [1]} # $x ${x}", "{a: [1]} # $x ${x}"),
        ("eu", 7, "7"),
        (24, "2.50", decimal.Decimal("2.50")),
        (24, "1e-5", 1e-5),
        ({"type": "integer"}, "-3", -3),
        (False, "True", True),
        (FIRST_DAY, datetime.date(2026, 2, 1), datetime.date(2026, 2, 1)),
        ({"type": "timestamp"}, "2026-01-31 06:00", datetime.datetime(2026, 1, 31, 6)),
        (
            {"type": "timestamp"},
            "2026-01-31T06:00:00+01:00",
            datetime.datetime(2026, 1, 31, 5, tzinfo=datetime.UTC),
        ),
    ],
)
def test_a_value_has_its_parameters_type(declared, given, expected):
    found = value_of(declared, {"x": given})
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        (7, "007", "'007', whose leading zero only `type: text` would keep"),
        ({"type": "integer"}, 2.5, "must be a whole number"),
        ({"type": "integer"}, "9" * 39, "up to 38 digits"),
        (FIRST_DAY, "2026-02-31", "must be a date"),
        (FIRST_DAY, datetime.datetime(2026, 1, 31, 6), "must be a date"),
        (FIRST_DAY, "null", "must be a date"),
        (FIRST_DAY, None, "whose default is null"),
        ({"type": "timestamp"}, "2026-01-31T06:00:00.1234567", "must be a timestamp"),
        (True, "1", "must be true or false"),
        (None, [1], "must be text, a number"),
    ],
)
def test_a_value_of_another_type_is_refused(declared, given, message):
    with pytest.raises(UsageError, match=rf"params\.x \(given\): .*{re.escape(message)}"):
        value_of(declared, {"x": given})


def test_defaults_in_yaml_are_as_they_were_typed(folder):
    (folder / "job.yaml").write_text(
        "params: {a: 007, b: 1.10, c: no, d: 12:30, e: '5', f: {type: text, default: 010}}\n"
        "input: {path: sales.parquet}\n"
        "steps: [derive: {a: $a, b: $b, c: $c, d: $d, e: $e, f: $f}, drop: [n, day, code]]"
    )
    row = tailrace.run(folder / "job.yaml", overrides={"cluster": HERE}).to_arrow().to_pylist()[0]
    assert list(row.values()) == ["007", decimal.Decimal("1.10"), "no", "12:30", "5", "010"]


@pytest.mark.parametrize(
    ("written", "value", "text"),
    [
        ("1e6", 1e6, "1e6"),
        ("1.0e-5", 1e-5, "1.0e-5"),
        ("'1e6'", "1e6", "1e6"),
        ("{type: text, default: 1e6}", "1e6", "1e6"),
        ("2026-01-31 06:00:00", datetime.datetime(2026, 1, 31, 6), "2026-01-31 06:00:00"),
        ("{type: text, default: 2026-01-31T06:00:00Z}", *["2026-01-31T06:00:00Z"] * 2),
    ],
)
def test_an_exponent_or_a_time_in_a_default_keeps_its_type_and_text(folder, written, value, text):
    (folder / "job.yaml").write_text(f"params:\n  x: {written}\nsql: SELECT $x AS x")
    result = tailrace.run(folder / "job.yaml", overrides={"cluster": HERE})
    assert (result.to_arrow()["x"][0].as_py(), result.report["params"]["x"]) == (value, text)


def test_text_is_never_sql_and_null_can_be_a_default():
    steps = [{"filter": "$code IS NULL OR code = $code"}]
    for code, rows in [(None, range(12)), ("007", [0, 3, 6, 9]), ("x' OR 'a'='a", [2, 5, 8, 11])]:
        found = run({"code": {"default": None}}, code and {"code": code}, steps=steps)
        assert found.to_arrow()["n"].to_pylist() == list(rows)


def test_a_comment_may_name_a_parameter_and_text_may_have_a_dollar():
    query = """SELECT '$5' || $x /* it's ${x} */ || '$' || 'x' AS "it's" -- not '$x'"""
    assert run({"x": "a"}, sql=query).to_arrow().to_pylist() == [{"it's": "$5a$x"}]


def test_a_given_value_wins_over_the_environment_and_that_over_the_default(monkeypatch):
    monkeypatch.setenv("X", "another variable")
    assert value_of("default") == "default"
    monkeypatch.setenv("x", "environment")
    assert value_of("default") == "environment"
    assert value_of("default", {"x": "given"}) == "given"
    with pytest.raises(UsageError, match=r"params\.x \(from the environment\): it must be a date"):
        value_of(FIRST_DAY)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"params": {"dya": "1"}}, "no parameter 'dya' (did you mean day?)"),
        ({"declared": {}, "params": {"day": "1"}}, "its `params` declare none"),
        ({"declared": {"day": None}}, "params.day needs a value: give --param day=VALUE"),
        ({"declared": {"day": "date"}}, "params.day: write {type: date} or"),
        ({"declared": {"day": {"type": "date", "default": 3}}}, "params.day: it must be a date"),
        ({"declared": {"day": {"typ": "date"}}}, "params.day.typ: unknown key (did you mean type"),
        ({"declared": {"my-day": 1}}, "params.my-day: a name has only letters"),
        ({"path": "${HOME}/a"}, "input.path: the job has no parameter 'HOME'"),
        ({"path": "in/${day"}, "input.path: a ${ has no closing brace"),
        ({"output": {"path": "out/$day"}}, "output.path: write ${day} for the parameter"),
        ({"steps": [{"limit": "$day"}]}, "limit: $day must be a whole number; got the date"),
        ({"steps": [{"limit": "$dya"}]}, "steps.0.limit: the job has no parameter 'dya'"),
        ({"steps": [{"limit": "$n"}], "declared": {"n": 1.5}}, "$n must be a whole number"),
        ({"steps": [{"limit": "$n"}], "declared": {"n": -1}}, "count: it should be greater"),
        ({"steps": [{"limit": "$n"}], "declared": {}}, "$n is not among the `params`"),
        ({"steps": [{"filter": "code = $HOME"}]}, "`params` has no value for $HOME"),
        ({"steps": [{"sort": "day - $day + $HOME"}]}, "`params` has no value for $HOME"),
        ({"steps": [{"filter": "code = '${day}'"}]}, "steps.0.filter: in SQL, write $day"),
        ({"steps": [{"filter": "code LIKE '%$day%'"}]}, "steps.0.filter: in SQL, write $day"),
        ({"steps": [{"filter": "code = '${dya}'"}]}, "steps.0.filter: in SQL, write $dya"),
        ({"steps": [{"aggregate": {"by": "$day"}}]}, "$day is a value, not a column"),
        ({"sql": "SELECT * FROM 'sales.parquet' ORDER BY $day"}, "ORDER BY cannot take $day"),
        ({"sql": "SELECT count(*) FROM 'sales.parquet' GROUP BY $day"}, "GROUP BY cannot take"),
        ({"sql": "SELECT * FROM 'sales.parquet' WHERE code = '$day'"}, "sql: in SQL, write $day"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        run(**{"declared": {"day": FIRST_DAY}, **keys})


@pytest.mark.parametrize("value", ["", ".", "..", "a/../..", "/a", "a/", "~", "*", "a[0]", "a\n"])
def test_a_value_in_a_path_is_only_a_name_below_its_folder(value, folder):
    for keys in ({"path": "${x}/shops.parquet"}, {"output": {"path": "${x}/out"}}):
        with pytest.raises(UsageError, match=r"put\.path: the value of x (must|cannot)"):
            run({"x": None}, {"x": value}, **keys)
    assert {path.name for path in folder.iterdir()} == {"in", "sales.parquet"}


def test_a_value_cannot_change_a_urls_meaning():
    for value in ("%2e%2e", "a::file", "a#b"):
        with pytest.raises(UsageError, match=r"cannot have .* in a URL"):
            run({"x": None}, {"x": value}, "memory://data/${x}")


def test_a_mistake_beside_a_url_does_not_show_its_password():
    url = f"https://me:{'secret' * 30}@127.0.0.1/a.parquet"
    for keys in [
        {"declared": {"x": {"type": "date", "default": url}}},
        {"declared": {"x": 1}, "params": {"x": url}},
        {"declared": {}, "params": {url: "1"}},
        {"declared": {}, "output": url},
        {"declared": {}, "sql": f"SELECT a FRM '{url}' x y"},
    ]:
        with pytest.raises(UsageError, match=r"https://\*\*\*@") as raised:
            run(**keys)
        assert "secret" not in str(raised.value)


def test_only_a_path_at_the_start_may_be_any_folder(folder):
    declared, given = {"root": {"type": "path"}, "part": "in/2026-01-31"}, {"root": folder}
    assert run(declared, given, "${root}/${part}").to_arrow() == SHOPS
    with pytest.raises(UsageError, match="must stay below the folder"):
        run(declared, given, "in/${root}")


def test_a_dollar_in_a_path_is_plain_without_params_or_when_doubled(folder, monkeypatch):
    monkeypatch.setenv("x", "sales")
    pq.write_table(SHOPS, "${x}.parquet")
    plain = tailrace.run(
        {"input": {"path": "${x}.parquet"}, "output": {"path": "$$"}, "cluster": HERE}
    )
    assert pq.read_table(folder / "$$") == SHOPS
    assert "params" not in {*plain.report["config"], *plain.report["fingerprint"]["job"]}
    assert run({"x": None}, path="$${x}.parquet").to_arrow() == SHOPS
    assert run({"x": None}, path="${x}.parquet").to_arrow() == SALES


@pytest.mark.parametrize("flag", ["resume", "incremental"])
def test_an_output_of_other_values_is_not_the_same_job(flag, folder):
    keys = {"steps": [{"filter": "day = $day"}], "output": {"path": "out"}, "mode": [flag]}
    declared = {"day": {"type": "date"}, "source": "https://host/a?signature=secret"}
    first = run(declared, {"day": FIRST_DAY}, **keys).report
    assert first["params"] == {"day": "2026-01-30", "source": "https://host/a?***"}
    assert "secret" not in (folder / "out/_report.json").read_text()
    assert run(declared, {"day": "2026-01-30"}, **keys).report == first
    change = 'params.day has changed from the date "2026-01-30" to the date "2026-01-31"'
    with pytest.raises(UsageError, match=change):
        run(declared, {"day": "2026-01-31"}, **keys)
    with pytest.raises(UsageError, match=r"params\.source has changed"):
        run(declared, {"day": FIRST_DAY, "source": "https://host/a?signature=other"}, **keys)


def test_a_report_is_enough_to_run_the_job_again():
    declared = {"day": {"type": "date"}, "most": 0.5, "code": {"default": None}}
    steps = [{"derive": {"x": "size * $most", "day": "$day", "code": "coalesce($code, 'any')"}}]
    first = run(declared, {"day": "2026-01-31"}, "in/${day}", steps=steps)
    stored = json.loads(json.dumps(first.report))
    assert tailrace.run(stored["config"], params=stored["params"]).to_arrow() == first.to_arrow()


def test_the_commands_take_values(folder):
    (folder / "job.yaml").write_text(
        "params:\n  day: {type: date}\ninput: {path: sales.parquet}\n"
        "steps:\n  - filter: day = $day\noutput:\n  path: out/${day}\ncluster: {backend: cpu}"
    )
    done = command("run", "job.yaml", "--local", "--param", "day=2026-01-31")
    assert "Parameter: day = 2026-01-31 (date, given)\n" in done.stderr
    assert pq.read_table("out/2026-01-31") == SALES[4:8]
    assert command("run", "job.yaml", "--local").returncode == 2
    query = "SELECT count(*) AS c FROM t WHERE day = $day AND code = $code"
    values = "--param", "day=2026-01-31", "--param", "code=007", "--set", "cluster.backend=cpu"
    assert command("sql", query, "-t", "t=out/${day}", *values).stdout.split() == ["c", "1"]

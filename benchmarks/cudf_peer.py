"""The jobs as cuDF does them, with an RMM pool and KvikIO on all cores.

It runs as a process of its own, since importing cuDF changes how CuPy allocates:
`cudf_peer.py REPEATS JOB PATH [FOLDER]` prints the median milliseconds and the answer as JSON.
Without arguments it does so for each line of its input, which has them as a JSON list.
"""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

POOL_BYTES = 24 << 30
FILES = 16


def command(python, *arguments):
    return [python, __file__, *map(str, arguments)]


def is_installed(python):
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('cudf'))"
    return subprocess.run([python, "-c", probe]).returncode == 0


def timed(python, *arguments):
    return json.loads(subprocess.check_output(command(python, *arguments)))


class Server:
    """One process for many jobs. If one fails, so does the process, and another takes over."""

    def __init__(self, python):
        self._command = command(python)
        self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def timed(self, *arguments):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(list(map(str, arguments))).encode() + b"\n")
        if not (line := self._process.stdout.readline()):
            status = self._process.wait()
            self._start()
            raise subprocess.CalledProcessError(status, self._command)
        return json.loads(line)

    def _start(self):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(self._command, bufsize=0, stdin=pipe, stdout=pipe)


def q6(cudf, path):
    import numpy as np

    rows = cudf.read_parquet(
        path, columns=["l_shipdate", "l_discount", "l_quantity", "l_extendedprice"]
    )
    day, discount = rows["l_shipdate"], rows["l_discount"]
    rows = rows[["l_extendedprice", "l_discount"]][
        (day >= np.datetime64("1994-01-01"))
        & (day < np.datetime64("1995-01-01"))
        & (discount >= Decimal("0.05"))
        & (discount <= Decimal("0.07"))
        & (rows["l_quantity"] < Decimal("24.00"))
    ]
    return (rows["l_extendedprice"] * rows["l_discount"]).sum()


def q1(cudf, path):
    import numpy as np

    keys, numbers = (
        ["l_returnflag", "l_linestatus"],
        ["l_quantity", "l_extendedprice", "l_discount"],
    )
    rows = cudf.read_parquet(path, columns=[*keys, *numbers, "l_tax", "l_shipdate"])
    rows = rows[rows["l_shipdate"] <= np.datetime64("1998-09-02")]
    discounted = rows["l_extendedprice"] * (Decimal("1.00") - rows["l_discount"])
    rows["discounted"] = discounted.astype(cudf.Decimal128Dtype(20, 4))  # or the next has 39 digits
    rows["charge"] = rows["discounted"] * (Decimal("1.00") + rows["l_tax"])
    sums = dict.fromkeys([*numbers, "discounted", "charge"], "sum") | {"l_tax": "count"}
    return rows.groupby(keys, sort=True).agg(sums).to_arrow()["charge"][0].as_py()


def read(cudf, path):
    return len(cudf.read_parquet(path))


def rewrite(cudf, path, folder):
    rows = cudf.read_parquet(path)
    rows.to_parquet(f"{folder}/whole.parquet", index=False)
    return len(rows)


def rewrite_slices(cudf, path, folder):
    """One read, and then several files at once."""
    rows = cudf.read_parquet(path)
    step = -(-len(rows) // FILES)

    def write(number):
        rows.iloc[number * step :][:step].to_parquet(f"{folder}/{number}.parquet", index=False)

    with ThreadPoolExecutor(FILES) as threads:
        list(threads.map(write, range(FILES)))
    return len(rows)


def rewrite_groups(cudf, path, folder):
    """Each thread reads some row groups and writes them, so that all stages overlap."""
    import numpy as np
    import pyarrow.parquet as pq

    def copy(number, groups):
        rows = cudf.read_parquet(path, row_groups=[groups.tolist()])
        rows.to_parquet(f"{folder}/{number}.parquet", index=False)
        return len(rows)

    shares = np.array_split(np.arange(pq.read_metadata(path).num_row_groups), FILES)
    with ThreadPoolExecutor(FILES) as threads:
        return sum(threads.map(copy, range(FILES), filter(len, shares)))


def total(cudf, folder):
    paths = sorted(map(str, Path(folder).iterdir()))
    return cudf.read_parquet(paths, columns=["l_quantity"])["l_quantity"].sum()


@functools.cache
def held(cudf, path):
    """A file's table, which stays on the device for the operations below."""
    return cudf.read_parquet(path)


def join(cudf, path):
    orders = held(cudf, str(Path(path).with_name("orders.parquet")))
    return len(held(cudf, path).merge(orders, left_on="l_orderkey", right_on="o_orderkey"))


def sort_by_price(cudf, path):
    return len(held(cudf, path).sort_values("l_extendedprice", ignore_index=True))


def sort_by_date(cudf, path):
    return len(held(cudf, path).sort_values("l_shipdate", ignore_index=True))


def sort_by_two(cudf, path):
    return len(held(cudf, path).sort_values(["l_shipmode", "l_partkey"], ignore_index=True))


def head(cudf, path):
    """`nlargest` takes no decimals."""
    first = held(cudf, path).sort_values("l_extendedprice", ascending=False).head(100)
    return first.to_arrow()["l_extendedprice"][-1]


def top(cudf, path):
    """With libcudf's own selection, which does not say which of equal rows it keeps."""
    import pylibcudf

    rows = held(cudf, path)
    prices = rows["l_extendedprice"].to_pylibcudf()[0]
    places = cudf.Series.from_pylibcudf(pylibcudf.sorting.top_k_order(prices, 100))
    first = rows.take(places).sort_values("l_extendedprice", ascending=False)
    return first.to_arrow()["l_extendedprice"][-1]


def count_distinct(cudf, path):
    """A column remembers its answer, so each call takes a new one over the same memory."""
    keys = held(cudf, path)["l_partkey"].to_pylibcudf()[0]
    return cudf.Series.from_pylibcudf(keys).nunique()


def like(cudf, path):
    return held(cudf, path)["l_comment"].str.like("%regular%").sum()


def contains(cudf, path):
    return held(cudf, path)["l_comment"].str.contains("regular", regex=False).sum()


def main(arguments):
    os.environ.setdefault("KVIKIO_NTHREADS", str(len(os.sched_getaffinity(0))))
    if arguments[1:2] in (["rewrite_slices"], ["rewrite_groups"]):
        os.environ.setdefault("CUDF_PER_THREAD_STREAM", "1")
    import cudf
    import rmm

    room = rmm.mr.available_device_memory()[0] // 2 // 256 * 256
    rmm.reinitialize(pool_allocator=True, initial_pool_size=min(POOL_BYTES, room))
    for request in [arguments] if arguments else map(json.loads, sys.stdin):
        print(json.dumps(run(cudf, *request)), flush=True)


def run(cudf, repeats, job, *paths):
    import cupy

    times = []
    for _ in range(1 + int(repeats)):
        for earlier in Path(paths[1]).iterdir() if paths[1:] else ():
            earlier.unlink()
        start = time.perf_counter()
        answer = globals()[job](cudf, *paths)
        cupy.cuda.runtime.deviceSynchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:] or times), str(answer)


if __name__ == "__main__":
    main(sys.argv[1:])

"""This checkout beside another, on a read and on queries 6 and 1 of a Vortex file of `lineitem`.

Two processes of the same code differ by a few percent. So there are several pairs of them, and
within a pair the two take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORKS = ("read", "persist", "q6", "q1")
TURNS = 15
# It uses only public names, so that any release can run it.
SERVER = """
import sys, time, tailrace
from distributed import Client, LocalCluster
path, backend, configs = sys.argv[1:]
if backend == "cuda":
    from dask_cuda import LocalCUDACluster as LocalCluster

def work(name):
    if name == "read":
        return tailrace.read(path, backend=backend)
    if name == "persist":
        return tailrace.scan(path, client=client, backend=backend).persist()
    overrides = {"input.path": path, "cluster.backend": backend}
    return tailrace.run(f"{configs}/tpch_{name}.yaml", client, overrides=overrides).to_arrow()

options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
    for line in sys.stdin:
        start = time.perf_counter()
        result = work(line.strip())
        tailrace.device(backend).synchronize()
        spent = time.perf_counter() - start
        del result
        time.sleep(0.02)  # for the worker to drop it
        print(1000 * spent, flush=True)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("file", type=Path)
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("--backend", choices=["cuda", "emulate"], default="cuda")
    options = parser.parse_args()
    print("Milliseconds here, and in the other")
    for _ in range(options.pairs):
        with server(ROOT, options) as here, server(options.other, options) as other:
            medians = {work: in_turns([here, other], work) for work in WORKS}
        print("; ".join(f"{work} {a:.1f}, {b:.1f}" for work, (a, b) in medians.items()), flush=True)


def server(checkout, options):
    paths = filter(None, [str(checkout.absolute() / "src"), os.environ.get("PYTHONPATH")])
    arguments = options.file.absolute(), options.backend, ROOT / "configs"
    return subprocess.Popen(
        [sys.executable, "-c", SERVER, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def in_turns(servers, work):
    """Each one's median. The first two turns only warm up."""
    times = {each: [] for each in servers}
    for turn in range(2 + TURNS):
        for each in servers[:: 1 if turn % 2 else -1]:
            print(work, file=each.stdin, flush=True)
            times[each].append(float(each.stdout.readline()))
    return [statistics.median(found[2:]) for found in times.values()]


if __name__ == "__main__":
    main()

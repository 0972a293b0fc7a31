"""The kernels compile for real GPUs, whether or not there is one here."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import vortex
from support import corpus, fuzz
from support import handmade as hm
from support.nvrtc import assert_compiles, compiled_for_gpu
from support.sql import RandomSql, mixed_table

import tailrace.kernels
from tailrace.kernels.columns import offsets, take, upload
from tailrace.kernels.compute import few_rows, user_kernel, views
from tailrace.kernels.compute.aggregate import modules as aggregates
from tailrace.kernels.compute.aggregate.one_pass import codegen as one_pass
from tailrace.kernels.compute.aggregate.one_pass.plan import RowProgram, plan_one_pass
from tailrace.kernels.compute.aggregate.plan import plan_aggregation
from tailrace.kernels.compute.batches import cut, shuffle
from tailrace.kernels.compute.expressions import codegen as expressions
from tailrace.kernels.compute.expressions.binder import condition_program, values_program
from tailrace.kernels.compute.keys import dense, split
from tailrace.kernels.compute.keys import launch as keys_launch
from tailrace.kernels.decode import codegen, fusion
from tailrace.kernels.decode.codecs import gzip, lz4, pco, snappy, zstd
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.strings import Slices
from tailrace.kernels.encode import dictionary, image
from tailrace.kernels.fit import launch as fit_launch
from tailrace.kernels.moments import launch, statuses
from tailrace.kernels.moments.model import launch as model_launch
from tailrace.kernels.parquet.read import addressing, launches
from tailrace.kernels.parquet.write import bounds, codecs, leaves, pages
from tailrace.kernels.runtime import table_ring
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.vortex.encodings import zstd as zstd_arrays
from tailrace.kernels.vortex.explain import explain

pytest.importorskip("tailrace.kernels.runtime.compile.nvrtc", reason="needs a CUDA extra")


WIND_CHILL = Path(__file__).parents[2] / "configs/wind_chill.cu"


def node_templates():
    """The names of all C++ structs that are nodes."""

    def subclasses(base):
        return [found for kind in base.__subclasses__() for found in (kind, *subclasses(kind))]

    headers = Path(tailrace.kernels.__file__).parent.rglob("*.cuh")
    text = "".join(header.read_text() for header in headers)
    return {kind.__name__ for kind in subclasses(Node) if f"\nstruct {kind.__name__} {{" in text}


@pytest.fixture(scope="module")
def decode_sources(tmp_path_factory):
    """Generated kernels that between them use every node and every writer."""
    folder = tmp_path_factory.mktemp("shapes")
    fuzz.write_seeds(folder)
    for name, columns in corpus.tables(np.random.default_rng(0)):
        if name in ("int16", "float32", "decimals", "temporals", "list_views", "embeddings"):
            array = vortex.array(pa.table(columns))
            vortex.io.write(array, str(folder / f"{name}.vortex"), edition=corpus.PREVIEW_EDITION)
    hm.write_column(folder / "a.vortex", pa.bool_(), hm.Array("vortex.bytebool", b"", [b"\1"]), 1)
    hm.write_column(folder / "b.vortex", pa.list_(pa.int8(), 1), hm.constant([1]), 2)
    views = hm.Array("vortex.varbinview", b"", [bytes(16)])
    hm.write_column(folder / "c.vortex", pa.string(), views, 1)
    frame = hm.message({2: hm.message({1: 1, 2: 1})})
    frames = hm.Array("vortex.zstd", frame, [pa.compress(b"a", "zstd", True)], [hm.bools([1, 0])])
    hm.write_column(folder / "d.vortex", pa.uint8(), frames, 2)
    hm.write_column(folder / "e.vortex", pa.bool_(), hm.Array("vortex.bool", b"\x08\1", [b"\2"]), 1)
    signatures, describe = {}, codegen.describe

    def recording(node, writer):
        signature, fields = describe(node, writer)
        signatures[signature] = {writer, *(type(item).__name__ for item in node.walk())}
        if isinstance(node.children.get("spans"), Slices):  # a dry run gathers no elements
            recording(node.children["spans"], "write_positions")
        return signature, fields

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codegen, "describe", recording)
        for path in sorted(folder.glob("*.vortex")):
            explain(path)
        patch.setattr(fusion, "MANY_ROWS", 1)
        runs = hm.run_end([2], hm.primitive([1], "u1"))
        explain(hm.write_column(folder / "f.vortex", pa.uint8(), runs, 2))
        words = hm.dictionary([0] * 512, hm.varbin(["a"]), 1)
        explain(hm.write_column(folder / "g.vortex", pa.string(), words, 512))
    chosen, covered = [], set()
    for signature, used in signatures.items():
        if used - covered:
            chosen.append(codegen.source(signature))
            covered |= used
    assert covered >= node_templates() | set(codegen.Writer.__args__)
    return chosen


def random_expressions_source():
    maker, schema = RandomSql(0), mixed_table().schema
    program = values_program(tuple((f"r{k}", maker.any(2)) for k in range(60)), schema)
    return expressions.source(program, [schema.field(name).type for name in program.columns])


def one_pass_source():
    schema, values = mixed_table().schema, ("sum(vast)", "sum(x)", "min(y)", "max(s)", "count(i)")
    aggregation = plan_aggregation(
        ("s", "x", "flag"), tuple(zip(values, values, strict=True)), schema
    )
    kept = RowProgram(condition_program("s like '%a%' and year(day) > tiny", schema), None)
    plan = plan_one_pass([kept], aggregation, schema)
    return one_pass.source(plan, [one_pass.Input(schema.field(n).type, True) for n in plan.columns])


@pytest.mark.parametrize(("architecture", "optimised"), [("sm_80", False), ("sm_90", True)])
def test_every_kernel_compiles(architecture, optimised, decode_sources):
    programs = [
        (sources.load("columns/bitmaps.cu"), ()),
        offsets.program(),
        few_rows.program(),
        *((text, codegen.OPTIONS) for text in (sources.load(zstd_arrays.SOURCE), *decode_sources)),
        *(launch.sum_program(degree) for degree in (None, 0, 9, 24)),
        launch.expect_program(),
        statuses.program(),
        (sources.load(take.SOURCE), ()),
        (sources.load(upload.SOURCE), ()),
        *(
            (aggregates.source(name), views.OPTIONS)
            for name in ("extremes", "sums", "products", "lists")
        ),
        *((sources.load(module.SOURCE), views.OPTIONS) for module in (keys_launch, dense)),
        *((text, views.OPTIONS) for text in (random_expressions_source(), one_pass_source())),
        *((sources.load(module.SOURCE), ()) for module in (image, leaves, split, table_ring)),
        *((sources.load(module.SOURCE), ()) for module in (cut, shuffle)),
        *(dictionary.program(), bounds.program(), codecs.snappy_program()),
        *gzip.programs(),
        *zstd.programs(),
        pco.program(),
        *snappy.programs(),
        *lz4.programs(),
        *map(pages.program, ("plain", "runs")),
        *addressing.programs(addressing.SOURCES),
        *map(launches.program, ("levels", "fixed", "text", "reshape")),
        *map(model_launch.program, ("cells", "calibrate")),
        fit_launch.program(),
    ]
    programs.append((user_kernel.program(WIND_CHILL.read_text(), "wind_chill", ()), ()))
    for program in programs:
        assert_compiles(*program, architecture, optimised)


def test_users_source_can_have_headers_and_templates():
    source = """
    #include <cooperative_groups.h>
    #include <cstdint>
    #include <cub/block/block_reduce.cuh>
    #include <limits>
    #include <cuda_fp16.h>
    template <typename T> __global__ void f(T* x, std::int64_t n) {
      cooperative_groups::this_grid().sync();
      x[n] = T(std::numeric_limits<float>::epsilon());
    }"""
    assert b"_Z1fI6__half" in compiled_for_gpu(source, ("--instance=f<__half>",), optimised=True)

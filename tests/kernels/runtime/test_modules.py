import gc
import weakref

import numpy as np
import pytest

import tailrace

FILL = 'extern "C" __global__ void fill(int* x) { x[threadIdx.x] = VALUE; }'
COUNTER = """
__device__ int calls;
__constant__ double weights[3];
namespace deep { __global__ void weigh(double* out) { *out = weights[calls++]; } }
template <int N> __global__ void bump() { calls += N; }
"""
PTX = b"""
.version 7.0
.target sm_80
.address_size 64
.visible .entry seven(.param .u64 out) {
  .reg .u64 at;
  ld.param.u64 at, [out];
  st.u32 [at], 7;
  ret;
}
"""


def filled(device, module, name="fill"):
    x = device.zeros(1, np.int32)
    module.kernel(name).launch(x, grid=1, block=1)
    return device.download(x)[0]


def test_constants_reach_the_compiler_and_tell_modules_apart(device):
    module = device.compile(FILL, constants={"VALUE": -5})
    assert device.compile(FILL, constants={"VALUE": -5}) is module
    assert (filled(device, module), module.constants) == (-5, {"VALUE": -5})
    assert filled(device, device.compile(FILL, ["-DVALUE=6"])) == 6


def test_a_file_with_its_includes_is_loaded_by_content(device, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/value.cuh").write_text(
        '#pragma once\n#include "value.cuh"\nconst int VALUE = 3;'
    )
    path = tmp_path / 'my "kernel".cu'
    path.write_text('#include <cstdint>\r\n#include "in/value.cuh"\r\n' * 2 + FILL, "utf-8-sig")
    module = device.load(path)
    assert (device.load(str(path)) is module, filled(device, module)) == (True, 3)
    (tmp_path / "in/value.cuh").write_text("#pragma once\nconst int VALUE = 4;")
    assert filled(device, device.load(path)) == 4
    (tmp_path / "in/value.cuh").write_text("#pragma once\n\nconst int VALUE = missing_name;")
    with pytest.raises(tailrace.TailraceError, match=r"value\.cuh.3.*missing_name"):
        device.load(path)


def test_includes_that_multiply_are_refused(tmp_path):
    for k in range(30):
        (tmp_path / f"{k}.cu").write_text(f'#include "{k + 1}.cu"\n' * 2)
    with pytest.raises(tailrace.TailraceError, match="over 8,388,608 bytes"):
        tailrace.device("emulate").load(tmp_path / "0.cu")


@pytest.mark.gpu
def test_ptx_and_cubins(tmp_path):
    from tailrace.kernels.runtime.compile.nvrtc import Nvrtc

    device = tailrace.device("cuda")
    cubin = Nvrtc("sm_{}{}".format(*device.compute_capability)).compile(FILL, ("-DVALUE=8",))
    for name, code, kernel, value in ("a.ptx", PTX, "seven", 7), ("a.cubin", cubin, "fill", 8):
        (tmp_path / name).write_bytes(code)
        module = device.load(code)
        assert device.load(tmp_path / name) is module
        assert filled(device, module, kernel) == value
    for code, message in [
        (PTX.replace(b"st.u32", b"nonsense"), "line 8"),
        (cubin[:-100], "cut short"),
        (b"hello", "neither a cubin nor PTX"),
    ]:
        with pytest.raises(tailrace.TailraceError, match=message):
            device.load(code)


@pytest.mark.parametrize("dtype", ["u1", np.int16, np.dtype(np.int64), "float32", float])
def test_templates_take_dtypes_and_numbers(device, dtype):
    source = """template <typename T, int STEP, bool NEGATE>
    __global__ void count(T* x) { x[threadIdx.x] = NEGATE ? 0 : T(STEP * threadIdx.x) / T(2); }"""
    x = device.empty(8, dtype)
    device.compile(source).kernel("count", dtype, 3, False).launch(x, grid=1, block=8)
    np.testing.assert_array_equal(device.download(x), (np.arange(8) * 1.5).astype(dtype))


def test_compile_keeps_variables_and_unloads_the_rest(device):
    for source in (
        "__device__ int n[(1)];",
        "__device__ int* own() { static int n; return &n; }\n#define n own()",
    ):
        source += '\nextern "C" __global__ void fill(int* x) { *x = ++*n; }'
        assert [filled(device, device.compile(source)) for _ in range(3)] == [1, 2, 3]
    gone = weakref.ref(device.compile(FILL, (option for option in ["-DVALUE=11"])))
    assert gone() is None


ORDINARY = """
#include <cassert>
#include <cfloat>
#include <cmath>
#include <cstdint>
#if 0
namespace old { __global__ void absent() {}
#else
namespace now {
#endif
extern __shared__ int everywhere[];
#define KERNEL(name) extern "C" void __global__ __launch_bounds__((2 * 32)) name(int* out)
KERNEL(fill) {
  extern volatile __shared__ int rows[][2];
  static __shared__ REAL own;
  const dim3 size = blockDim;
  own = std::sqrt(REAL(49)), rows[1][0] = own * size.x;
  assert(INFINITY > FLT_MAX && M_PI < INT32_MAX);
  *out = everywhere[2] + U;
}
}
"""


def test_ordinary_source(device):
    x = device.zeros(1, np.int32)
    module = device.compile(ORDINARY, constants={"REAL": np.float32, "U": 10})
    module.kernel("fill").launch(x, grid=1, block=1, shared=16)
    assert device.download(x)[0] == 17


def test_includes_follow_conditions_and_comments(device, tmp_path):
    (tmp_path / "a.cuh").write_text(
        "#pragma once // why\n/* so */\nconst int A = 5;\n#define VALUE A"
    )
    include = '#include "a.cuh"\n'
    hidden = f"/*\n{include}*/\n#ifdef DEBUG\n{include}#endif\n#if 1\n{include}#endif\n"
    (tmp_path / "b.cu").write_text(hidden + include + FILL)
    assert filled(device, device.load(tmp_path / "b.cu")) == 5


def test_a_header_that_the_compiler_reads_is_never_stale(device, tmp_path):
    with device.stream(independent=True):
        pass  # from now on, the default stream holds a launch's module until it has run
    for value in (1, 2):
        (tmp_path / "v.h").write_text(f"#define VALUE {value}")
        assert filled(device, device.compile(f'#include "{tmp_path}/v.h"\n{FILL}')) == value


def test_symbols_are_the_kernels_variables_until_the_module_is_unloaded(device, tmp_path):
    (tmp_path / "counter.cu").write_text(COUNTER)

    def compiled():
        return device.load(tmp_path / "counter.cu", instances=[("bump", 1)])

    module, out = compiled(), device.empty(1, np.float64)
    device.copy(module.symbol("weights", np.float64), np.array([0.5, 1.5, 2.5]))
    module.kernel("bump", 1).launch(grid=1, block=1)
    weigh = module.kernel("deep::weigh")
    del module
    weigh.launch(out, grid=1, block=1)
    calls = compiled().symbol("calls", np.int32)
    del weigh
    assert (device.download(out)[0], device.download(calls)[0]) == (1.5, 2)
    assert device.download(compiled().symbol("calls", np.int32))[0] == 2
    del calls
    assert device.download(compiled().symbol("calls", np.int32))[0] == 0


def test_constants_are_shared_while_they_are_held(device):
    table = device.constant(np.arange(4, dtype=np.int32))
    assert device.constant(np.arange(4, dtype=np.int32)) is table
    assert device.constant(np.arange(4, dtype=np.uint32)) is not table
    out, source = (
        device.empty(1, np.int32),
        "__global__ void last(const int* t, int* x) { *x = t[3]; }",
    )
    device.compile(source).kernel("last").launch(table, out, grid=1, block=1)
    assert device.download(out)[0] == 3
    gone = weakref.ref(table)
    del table
    gc.collect()
    assert gone() is None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda d: d.compile("__global__ void f(int* x) {\n *x = missing; }"),
            r"kernel\.cu.2.*missing",
        ),
        (lambda d: d.compile(COUNTER).kernel("absent"), "'absent'"),
        (lambda d: d.compile(COUNTER).kernel("bump"), "if it is a template"),
        (lambda d: d.compile(COUNTER).kernel("bump", 2), "list it in `instances`"),
        (lambda d: d.compile(COUNTER).kernel("bump", "1>; int x"), "no number, truth value or"),
        (lambda d: d.compile(COUNTER).kernel("bump", "float"), "give a size"),
        (lambda d: d.compile(COUNTER).kernel("f(); g"), "must be a C.. identifier"),
        (lambda d: d.compile(COUNTER).symbol("absent"), "no global variable 'absent'"),
        (lambda d: d.compile(COUNTER).symbol("calls", np.int64), "4 bytes, which is no array"),
        (lambda d: d.compile(FILL, constants={"VALUE": "1; }"}), "no number"),
        (lambda d: d.compile(FILL, constants={"A=1 -DB": 1}), "C identifier"),
        (lambda d: d.compile(FILL, None), "options must be a list"),
        (lambda d: d.load("absent.cu"), "No such file"),
    ],
)
def test_a_mistake_is_named(device, mistake, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        mistake(device)


@pytest.mark.parametrize(
    ("attempt", "name"),
    [
        (lambda d: d.load(PTX), "PTX or cubins"),
        (lambda d: d.tensor_map(d.zeros((16, 16)), (16, 16)), "TMA tensor maps"),
        (lambda d: d.compile("#include <cuda_fp16.h>\n__half x;"), "the header cuda_fp16.h"),
        (lambda d: d.compile('__global__ void f() { asm("membar.gl;"); }'), "inline PTX"),
    ],
)
def test_emulate_refuses_by_name(attempt, name):
    with pytest.raises(tailrace.TailraceError, match=f"emulate backend does not support {name}"):
        attempt(tailrace.device("emulate"))

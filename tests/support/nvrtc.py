"""Checks that CUDA source compiles for a real GPU, whether or not there is one here."""

import contextlib

import pytest

from tailrace.kernels.errors import CompileError
from tailrace.kernels.runtime.compile.cache import cached_binary

# This takes a fifth of the time or less. It still runs the assembler, which refuses an instruction
# that the GPU lacks, a function that is missing, and too much shared memory.
WITHOUT_OPTIMISING = "--Ofast-compile=max"


def compiled_for_gpu(source, options=(), architecture="sm_90", optimised=False):
    nvrtc = pytest.importorskip("tailrace.kernels.runtime.compile.nvrtc", reason="needs NVRTC")
    compiler = nvrtc.Nvrtc(architecture)
    if not (optimised or nvrtc.version().startswith("12.")):  # most of NVRTC 12 lacks the option
        # Some kernels fit in shared memory only once the optimiser has dropped unused arrays.
        with contextlib.suppress(CompileError):
            return cached_binary(compiler, source, (*options, WITHOUT_OPTIMISING))
    return cached_binary(compiler, source, options)


def assert_compiles(source, options=(), architecture="sm_90", optimised=False):
    assert compiled_for_gpu(source, options, architecture, optimised).startswith(b"\x7fELF")

"""The known method for moments, on a device and on the CPU."""

import math
from pathlib import Path

import numba
import numpy as np

from tailrace.kernels.moments.cpu import lanes
from tailrace.kernels.moments.cpu.batches import for_each_batch, new_sums
from tailrace.kernels.moments.cpu.panel import value_at
from tailrace.kernels.moments.cpu.special import scaled_two_to
from tailrace.kernels.moments.rule import LOG2_E, UNSCALE

NODES, WEIGHTS = np.polynomial.legendre.leggauss(384)
LOG_WEIGHTS = np.log2(WEIGHTS)
compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False)


def on_device(device, cells, degree):
    """A function that runs it."""
    source = Path(__file__).with_name("baseline.cu").read_text()
    kernel = device.compile(source, [f"-DMAX_DEGREE={degree}"]).kernel("baseline")
    rule = device.upload(NODES), device.upload(WEIGHTS)

    def run():
        out = device.empty((len(cells), degree + 1), np.float64)
        kernel.launch(cells, *rule, np.int64(len(cells)), out, grid=-(-len(cells) // 8), block=256)
        return out

    return run


def on_cpu(kernel, cells, degree):
    """Finite cells by one of the kernels below, on the threads that the cpu backend uses."""
    out = np.zeros((len(cells), degree + 1))
    for_each_batch(
        len(cells), 1 << 14, lambda rows: kernel(cells[rows], out[rows], new_sums(degree + 1))
    )
    return out


@compiled
def plain(cells, out, sums):
    for i in range(len(cells)):
        centre, radius = 0.5 * (cells[i, 0] + cells[i, 1]), 0.5 * (cells[i, 1] - cells[i, 0])
        cubic = cells[i, 2], cells[i, 3], cells[i, 4], cells[i, 5]
        for node in range(len(NODES)):
            z = centre + radius * NODES[node]
            eta = value_at(cubic, z)
            term = radius * WEIGHTS[node] * math.exp(-0.5 * (z * z + eta * eta))
            for k in range(out.shape[1]):
                out[i, k] += term
                term *= z


@compiled
def vectorised(cells, out, sums):
    """With the cpu backend's own vector type and exponential."""
    for i in range(len(cells)):
        centre, radius = 0.5 * (cells[i, 0] + cells[i, 1]), 0.5 * (cells[i, 1] - cells[i, 0])
        cubic = cells[i, 2], cells[i, 3], cells[i, 4], cells[i, 5]
        for row in range(len(NODES) // lanes.WIDTH):
            z = lanes.fma(radius, lanes.load(NODES, row), centre)
            eta, log_weight = value_at(cubic, z), lanes.load(LOG_WEIGHTS, row)
            term = scaled_two_to(lanes.fma(-0.5 * LOG2_E, lanes.fma(z, z, eta * eta), log_weight))
            for k in range(len(sums)):
                lanes.store(sums, k, lanes.load(sums, k) + term)
                term = term * z
        for k in range(len(sums)):
            out[i, k] = lanes.total(lanes.load(sums, k)) * UNSCALE * radius
            lanes.store(sums, k, lanes.splat(0.0))

// A thread per cell: load, classify, integrate, store. Compiled for each MAX_DEGREE.
#include "moments/quadrature.cuh"

// One of a cell's numbers, for all cells. `kind` is NumPy's letter for its type.
struct Input {
  const u8* data;
  i64 stride;
  const u8* validity;
  i64 kind, width;

  template <typename T>
  __device__ T as(u64 i) const { return *reinterpret_cast<const T*>(data + i64(i) * stride); }

  // A null is a NaN, which gives the status that a null should have.
  __device__ double at(u64 i) const {
    if (validity && !bit_at(validity, i)) return __longlong_as_double(-1);
    if (kind == 'f') return width == 8 ? as<double>(i) : width == 4 ? as<float>(i) : from_half(as<u16>(i));
    const u64 bits = width == 8 ? as<u64>(i) : width == 4 ? as<u32>(i) : width == 2 ? as<u16>(i) : as<u8>(i);
    const u32 spare = 64 - 8 * width;
    return kind == 'u' ? double(bits) : double(i64(bits << spare) >> spare);
  }

  __device__ static double from_half(u32 bits) {
    const u32 magnitude = (bits & 0x7FFF) << 13, sign = bits >> 15 << 31;
    const bool is_finite = (bits & 0x7C00) != 0x7C00;
    return double(__uint_as_float(sign | magnitude | (is_finite ? 0 : 0x7F800000))) * 0x1p112;
  }
};

__device__ inline bool q_overflows(const Cell& cell, double z) {
  const double eta = fma(fma(fma(cell.c3, z, cell.c2), z, cell.c1), z, cell.c0);
  return isfinite(z) && !isfinite(0.5 * z * z + 0.5 * eta * eta);
}

__device__ inline u8 classify(const Cell& cell, bool has_claim, double claimed_branch) {
  if (!(isfinite(cell.c0) && isfinite(cell.c1) && isfinite(cell.c2) && isfinite(cell.c3))) {
    return NON_FINITE_COEFFICIENT;
  }
  if (!(cell.left < cell.right)) return INVALID_INTERVAL;
  const bool is_affine = cell.c2 == 0 && cell.c3 == 0, is_finite = isfinite(cell.left) && isfinite(cell.right);
  if (!is_affine && !is_finite) return NON_AFFINE_INFINITE_INTERVAL;
  const int branch = !is_finite ? AFFINE_TAIL : is_affine ? AFFINE : NON_AFFINE_FINITE;
  if (has_claim && claimed_branch != branch) return INVALID_INTERVAL;
  return q_overflows(cell, cell.left) || q_overflows(cell, cell.right) ? NON_FINITE_EVALUATION : OK;
}

// `inputs` are left, right, c0 to c3 and, if `has_branches`, the branches. With a `column_stride`
// each degree is a column of its own; with 0, each cell is a row.
extern "C" __global__ void __launch_bounds__(BLOCK)
moments(const Input* __restrict__ inputs, u32 has_branches, u64 count, double* values,
        u64 column_stride, u8* statuses) {
  constexpr u32 DEGREES = MAX_DEGREE + 1;
  const u64 i = global_thread();
  double sums[DEGREES] = {};
  u8 status = OK;
  if (i < count) {
    const Cell cell{inputs[0].at(i), inputs[1].at(i), inputs[2].at(i),
                    inputs[3].at(i), inputs[4].at(i), inputs[5].at(i)};
    status = classify(cell, has_branches, has_branches ? inputs[6].at(i) : 0);
    if (status == OK && !integrate(cell, sums)) status = NON_FINITE_EVALUATION;
    statuses[i] = status;
  }
#pragma unroll
  for (u32 k = 0; k < DEGREES; ++k) sums[k] = status == OK ? sums[k] * (1 / SCALE) : 0;

  if (column_stride) {
#pragma unroll
    for (u32 k = 0; k < DEGREES; ++k) {
      if (i < count) values[k * column_stride + i] = sums[k];
    }
    return;
  }
  // Rows pass through shared memory, so that a warp writes neighbouring words.
  constexpr u32 PITCH = DEGREES | 1;
  __shared__ double rows[BLOCK * PITCH];
#pragma unroll
  for (u32 k = 0; k < DEGREES; ++k) rows[threadIdx.x * PITCH + k] = sums[k];
  __syncwarp();
  const u32 lane = threadIdx.x % WARP;
  const double* warp_rows = rows + (threadIdx.x - lane) * PITCH;
  const u64 first = (i - lane) * DEGREES;
#pragma unroll
  for (u32 k = 0; k < DEGREES; ++k) {
    const u32 at = k * WARP + lane;
    if (first + at < count * DEGREES) values[first + at] = warp_rows[at / DEGREES * PITCH + at % DEGREES];
  }
}

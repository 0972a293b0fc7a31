// Every row's cells: a thread per row counts them and, once their places are known, writes them.
#include "moments/input.cuh"
#include "moments/model/row.cuh"

// A row whose a or b is not finite has one cell, with NaN coefficients.
template <typename Visit>
__device__ inline void for_each_cell(const Splines& splines, double a, double b, Visit visit) {
  if (!(isfinite(a) && isfinite(b))) {
    const double nan = __longlong_as_double(0x7FF8000000000000);
    visit(-infinity(), infinity(), Cubic{nan, nan, nan, nan});
    return;
  }
  Row row(splines, a, b);
  for (double left = -infinity(); left < infinity(); left = row.right()) {
    row.enter(left);
    Cubic eta = row.eta_about(0);
    // Only a knot beyond FARTHEST_CROSSING can leave a tail curved, and then imperceptibly.
    if (!isfinite(left) || !isfinite(row.right())) eta.c2 = eta.c3 = 0;
    visit(left, row.right(), eta);
  }
}

extern "C" __global__ void count_cells(const Piece* pieces, u32 warp_pieces, u32 link_pieces, Input a, Input b, u64 rows,
                                       u32* counts) {
  const Splines splines(pieces, warp_pieces, link_pieces);
  const u64 i = global_thread();
  if (i >= rows) return;
  u32 count = 0;
  for_each_cell(splines, a.at(i), b.at(i), [&](double, double, const Cubic&) { ++count; });
  counts[i] = count;
}

// `columns` are left, right and c0 to c3, `column_stride` apart.
extern "C" __global__ void write_cells(const Piece* pieces, u32 warp_pieces, u32 link_pieces, Input a, Input b, u64 rows,
                                       const void* offsets, u32 offset_width, i64* row_numbers, double* columns,
                                       u64 column_stride) {
  const Splines splines(pieces, warp_pieces, link_pieces);
  const u64 i = global_thread();
  if (i >= rows) return;
  u64 at = offset_width == 4 ? static_cast<const u32*>(offsets)[i] : static_cast<const u64*>(offsets)[i];
  for_each_cell(splines, a.at(i), b.at(i), [&](double left, double right, const Cubic& eta) {
    const double numbers[] = {left, right, eta.c0, eta.c1, eta.c2, eta.c3};
#pragma unroll
    for (int j = 0; j < 6; ++j) columns[j * column_stride + at] = numbers[j];
    row_numbers[at++] = i;
  });
}

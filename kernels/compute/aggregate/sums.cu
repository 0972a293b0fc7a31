// Kernels for counts and sums. `state.py` explains their states.
#include "compute/aggregate/sums.cuh"

extern "C" __global__ void find_tops(View values, u32 what, const u32* groups, u64 rows, i64* states) {
  raise_tops<DIGITS>([&](u64 i) { return Term<DIGITS>(values, what, i); }, groups, rows, states);
}

extern "C" __global__ void add_terms(View values, u32 what, u32 has_tops, const u32* groups, u64 rows, i64* states,
                                     u32 words, u32 group_count, u32 copies) {
  extern __shared__ i64 staged[];
  const auto term_at = [&](u64 i) { return Term<DIGITS>(values, what, i); };
  add_digits<DIGITS>(term_at, has_tops, groups, rows, states, words, group_count, copies, staged);
}

__device__ inline i128 exactly(const Total<DIGITS>& total, u128 most, bool& overflows) {
  const u64* digits = total.digits;
  u128 size = 0;
  for (int j = DIGITS - 1; j >= 0; --j) size = size << DIGIT_BITS | digits[j];
  overflows = digits[DIGITS] || digits[DIGITS + 1] || digits[DIGITS - 1] >> (128 - (DIGITS - 1) * DIGIT_BITS) || size > most;
  return total.is_negative ? -size : size;
}

// With a `divisor`, the result is the average divided by it.
extern "C" __global__ void finish_sums(const i64* states, u64 count, u32 form, u32 are_floats, double divisor, u32* validity,
                                       void* out, u32* fault) {
  const u64 i = global_thread();
  const i64* state = states + least(i, count - 1) * WORDS;
  store_warp_bits(validity, count, i < count && state[COUNT]);
  if (i >= count) return;
  if (state[COUNT] > MAX_COUNT) atomicMax(fault, u32(TOO_MANY));
  const Total<DIGITS> total(state + FIRST_DIGIT);
  if (form == AS_DOUBLE) {
    int exponent = are_floats ? (state[TOP] - (DIGITS - 1)) * DIGIT_BITS + LOWEST_EXPONENT : 0;
    double x = total.rounded(exponent);
    if (divisor && state[COUNT]) x /= double(state[COUNT]) * divisor;
    const i64 flags = state[FLAGS];
    const u64 special = flags == HAS_INFINITY ? 0x7FF0ull : flags == HAS_NEGATIVE_INFINITY ? 0xFFF0ull : 0x7FF8ull;
    static_cast<double*>(out)[i] = flags ? __longlong_as_double(special << 48) : ldexp(x, exponent);
    return;
  }
  constexpr u128 TEN_TO_19 = 10000000000000000000ull;
  const u128 most = form == AS_DECIMAL ? TEN_TO_19 * TEN_TO_19 - 1 : form == AS_UINT64 ? ~0ull : (~0ull >> 1) + total.is_negative;
  bool overflows;
  const i128 x = exactly(total, most, overflows);
  if (overflows) atomicMax(fault, u32(OVERFLOW));
  if (form == AS_DECIMAL) {
    static_cast<i128*>(out)[i] = x;
  } else {
    static_cast<u64*>(out)[i] = x;
  }
}

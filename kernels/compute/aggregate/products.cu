// Sums of products, and the variances and correlations that are made of them.
//
// The sums are exact, so n sum(xy) - sum(x) sum(y) loses nothing to a huge mean. It is rounded once.
#include "compute/aggregate/sums.cuh"

// A value as digits of its own sign, the lowest of which is at `place`. Without a column it is 1.
struct Factor {
  i32 digits[DIGITS] = {1}, place = 0;
  bool is_finite = true;

  __device__ Factor(const View& values, u64 i) {
    if (!values.kind) return;
    const Term<DIGITS> term(values, values.kind == 'f' ? ADD_FLOAT : ADD_EXACT, i);
#pragma unroll
    for (int j = 0; j < DIGITS; ++j) digits[j] = term.digits[j];
    place = term.top ? term.top - (DIGITS - 1) : 0;
    is_finite = !term.flags;
  }
};

using Product = Term<PRODUCT_DIGITS>;

__device__ inline Product product_at(const View& first, const View& second, u32 what, u64 i) {
  if (what == ADD_STATES) return Product(first, ADD_STATES, i);
  Product term;
  if (!first.is_valid(i) || !second.is_valid(i)) return term;
  const Factor x(first, i), y(second, i);
  term.count = 1;
  term.flags = x.is_finite && y.is_finite ? 0 : HAS_NAN;
  i64 carry = 0, any = 0;
#pragma unroll
  for (int k = 0; k < PRODUCT_DIGITS; ++k) {
#pragma unroll
    for (int j = 0; j < DIGITS; ++j) {
      if (k - j >= 0 && k - j < DIGITS) carry += i64(x.digits[j]) * y.digits[k - j];
    }
    any |= term.digits[k] = carry % (1ll << DIGIT_BITS);
    carry /= 1ll << DIGIT_BITS;
  }
  if (!any) return term;
  term.top = x.place + y.place + PRODUCT_DIGITS - 1;
  for (; !term.digits[PRODUCT_DIGITS - 1]; --term.top) {
#pragma unroll
    for (int k = PRODUCT_DIGITS - 1; k > 0; --k) term.digits[k] = term.digits[k - 1];
    term.digits[0] = 0;
  }
  return term;
}

extern "C" __global__ void find_tops(View first, View second, u32 what, const u32* groups, u64 rows, i64* states) {
  raise_tops<PRODUCT_DIGITS>([&](u64 i) { return product_at(first, second, what, i); }, groups, rows, states);
}

extern "C" __global__ void add_terms(View first, View second, u32 what, u32 has_tops, const u32* groups, u64 rows,
                                     i64* states, u32 words, u32 group_count, u32 copies) {
  extern __shared__ i64 staged[];
  const auto term_at = [&](u64 i) { return product_at(first, second, what, i); };
  add_digits<PRODUCT_DIGITS>(term_at, has_tops, groups, rows, states, words, group_count, copies, staged);
}

// The number x * 2^exponent, which may lie outside the range of a double.
struct Scaled {
  double x;
  int exponent;

  __device__ Scaled root() const { return {sqrt(exponent & 1 ? 2 * x : x), exponent >> 1}; }
};

// Computes n sum(xy) - sum(x) sum(y) from those three states. Digits below its NUMERATOR_DIGITS
// places are dropped.
__device__ __noinline__ Scaled numerator(const i64* x, const i64* y, const i64* xy) {
  constexpr int PLACES = PRODUCT_DIGITS + 2;
  const Total<PRODUCT_DIGITS> a(x + FIRST_DIGIT), b(y + FIRST_DIGIT), c(xy + FIRST_DIGIT);
  const int of_sums = x[TOP] + y[TOP] - 2 * (PRODUCT_DIGITS - 1), of_products = xy[TOP] - (PRODUCT_DIGITS - 1);
  const int lowest = greatest(of_sums, of_products + PLACES + 2 - NUMERATOR_DIGITS);
  i64 places[NUMERATOR_DIGITS] = {};
  const auto add = [&](int place, u64 amount, bool is_negative) {
    if (place >= lowest) places[place - lowest] += is_negative ? -i64(amount) : i64(amount);
  };
#pragma unroll 1
  for (int j = 0; j < PLACES; ++j) {
    add(of_products + j, c.digits[j] * (xy[COUNT] & DIGIT_MASK), c.is_negative);
    add(of_products + j + 1, c.digits[j] * (xy[COUNT] >> DIGIT_BITS), c.is_negative);
    if (!a.digits[j]) continue;
#pragma unroll 1
    for (int k = 0; k < PLACES; ++k) add(of_sums + j + k, a.digits[j] * b.digits[k], a.is_negative == b.is_negative);
  }
  int exponent = lowest * DIGIT_BITS;
  const double rounded = Total<NUMERATOR_DIGITS>(places).rounded(exponent);
  return {rounded, exponent};
}

// `xx` and `yy` are only for a correlation. The factors' units multiply to 2^exponent / divisor.
extern "C" __global__ void finish_products(const i64* x, const i64* y, const i64* xy, const i64* xx, const i64* yy, u64 count,
                                           u32 form, u32 is_sample, i32 exponent, double divisor, u32* validity, double* out,
                                           u32* fault) {
  const u64 i = global_thread(), at = least(i, count - 1) * PRODUCT_WORDS;
  const i64 n = xy[at + COUNT];
  store_warp_bits(validity, count, i < count && n > is_sample);
  if (i >= count) return;
  if (n > MAX_COUNT) atomicMax(fault, u32(TOO_MANY));
  const double nan = __longlong_as_double(0x7FF8ull << 48);
  out[i] = 0;
  if (n <= is_sample || (n == 1 && form <= AS_DEVIATION)) return;
  Scaled found = numerator(x + at, y + at, xy + at);
  if (xy[at + FLAGS]) {
    out[i] = nan;
  } else if (form == AS_CORRELATION) {
    const Scaled a = numerator(x + at, x + at, xx + at), b = numerator(y + at, y + at, yy + at);
    const Scaled spread = Scaled{a.x * b.x, a.exponent + b.exponent}.root();
    out[i] = spread.x > 0 ? greatest(-1.0, least(1.0, ldexp(found.x / spread.x, found.exponent - spread.exponent))) : nan;
  } else {
    found = {found.x / (double(n) * double(n - is_sample) * divisor), found.exponent + exponent};
    if (form == AS_DEVIATION) found = found.root();
    out[i] = ldexp(found.x, found.exponent);
  }
}

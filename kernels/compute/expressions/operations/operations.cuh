// What generated kernels are made of. The Python modules beside it say what the operations mean.
#pragma once
#include "compute/expressions/operations/scratch.cuh"
#include "compute/view.cuh"

// One value of an instruction. `x` is zero unless it is valid, so it is always safe to compute
// with. A fault is not valid.
template <typename T>
struct Value {
  T x;
  bool valid;
  u32 fault;
};

// Calls `compute(bad)` only if all arguments are valid. If that sets `bad`, the result is the fault
// `number`.
template <typename T, typename Compute, typename... Arguments>
__device__ inline Value<T> strict(u32 number, Compute compute, const Arguments&... arguments) {
  u32 fault = 0;
  ((fault = max(fault, arguments.fault)), ...);
  if (!(arguments.valid && ...)) return {T{}, false, fault};
  bool bad = false;
  const T x = compute(bad);
  return bad ? Value<T>{T{}, false, number} : Value<T>{x, true, 0};
}

__device__ inline Value<bool> presence(bool valid) { return {true, valid, 0}; }

// AND is decided by false, and OR by true.
__device__ inline Value<bool> connect(bool decider, Value<bool> a, Value<bool> b) {
  if ((a.valid && a.x == decider) || (b.valid && b.x == decider)) return {decider, true, 0};
  return {a.valid && b.valid && !decider, a.valid && b.valid, max(a.fault, b.fault)};
}

template <typename T>
__device__ inline Value<bool> is_null(Value<T> a) { return {!a.valid && !a.fault, !a.fault, a.fault}; }

template <typename T>
__device__ inline Value<T> choose(Value<bool> condition, Value<T> then, Value<T> otherwise) {
  return condition.fault ? Value<T>{T{}, false, condition.fault} : condition.x ? then : otherwise;
}

// A fault of `attempt` becomes a null, unless one of `kept` has a fault too.
template <typename T, typename... Kept>
__device__ inline Value<T> or_null(Value<T> attempt, const Kept&... kept) {
  u32 fault = 0;
  ((fault = max(fault, kept.fault)), ...);
  return {attempt.x, attempt.valid, attempt.fault ? fault : 0};
}

template <typename T, typename Bound>
__device__ inline T within(T x, Bound low, Bound high, bool& bad) {
  bad |= x < low || x > high;
  return x;
}

// A product that 128 bits might not hold comes out as plus or minus `limit`, which is above any decimal.
__device__ inline i128 capped_product(i128 a, i128 b, i128 limit) {
  if (a == i64(a) && b == i64(b)) return i128(i64(a)) * i64(b);  // at most 2^126, which has only 38 digits
  const double estimate = to_double(a) * to_double(b);
  const i128 product = estimate > 1.5e38 ? limit : estimate < -1.5e38 ? -limit : a * b;
  return product > limit ? limit : product < -limit ? -limit : product;
}

template <typename T>
__device__ inline T remainder_of(T a, T b, bool& bad) {
  bad |= b == 0;
  return b == 0 || b == -1 ? 0 : a % b;
}

// The caller checks the range, since the least 64-bit integer divided by -1 needs more bits.
template <typename T>
__device__ inline i128 whole_quotient(T a, T b, bool& bad) {
  bad |= b == 0;
  return b == 0 || b == -1 ? -i128(a) : i128(a / b);
}

enum class Rounding { nearest, floor, ceil, trunc };

template <typename T>
__device__ inline T divided(T x, T divisor, Rounding rounding) {
  const T quotient = x / divisor, rest = x - quotient * divisor, sign = (rest > 0) - (rest < 0);
  if (rounding == Rounding::nearest) return quotient + (magnitude(rest) >= divisor - magnitude(rest) ? sign : 0);
  return quotient + ((rounding == Rounding::floor && rest < 0) || (rounding == Rounding::ceil && rest > 0) ? sign : 0);
}

// Returns x / power, rounded once. Dividing doubles does that only if they hold both exactly.
__device__ inline double quotient_of(i128 x, i128 power) {
  if (x == 0 || (magnitude(x) <= i128(1) << 53 && power <= i128(1) << 74)) return double(i64(x)) / to_double(power);
  u128 quotient = magnitude(x) / power, rest = magnitude(x) - quotient * power;
  int exponent = 0;
  for (; !(quotient >> 62); --exponent) {
    rest *= 2;
    quotient = 2 * quotient + (rest >= u128(power));
    if (quotient & 1) rest -= power;
  }
  const double size = ldexp(to_double(i128(quotient | (rest != 0))), exponent);
  return x < 0 ? -size : size;
}

__device__ inline i128 from_whole(double x, bool& bad) {
  bad |= !(fabs(x) < 1.5e38);
  const double size = bad ? 0 : fabs(x), high = floor(size * 0x1p-64);
  const i128 count = wide(u64(high), u64(size - high * 0x1p64));
  return x < 0 ? -count : count;
}

__device__ inline bool operator<(Text a, Text b) { return compare(a, b) < 0; }
__device__ inline bool operator<=(Text a, Text b) { return compare(a, b) <= 0; }
__device__ inline bool operator==(Text a, Text b) { return a.length == b.length && compare(a, b) == 0; }

__device__ inline bool starts_with(Text a, Text prefix) { return Text{a.data, least(a.length, prefix.length)} == prefix; }

// A literal is two words of the argument table. Text is an offset into the table, and a length.
struct Literals {
  const u64* table;

  __device__ i128 count(u64 at) const { return wide(table[at + 1], table[at]); }
  __device__ double real(u64 at) const { return __longlong_as_double(table[at]); }
  __device__ Text text(u64 at) const { return {reinterpret_cast<const u8*>(table) + table[at], u32(table[at + 1])}; }
};

// The two words at `at` say where the sorted literals start, and how many there are.
template <typename T, typename Get>
__device__ inline bool is_listed(T x, const u64* table, u64 at, Get get) {
  u64 low = 0, high = table[at + 1];
  while (low < high) {
    const u64 middle = (low + high) / 2;
    const auto item = get(table[at] + 2 * middle);
    if (item == x) return true;
    if (item < x) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return false;
}

// The buffers of one result. `validity` may be null. Text is stored as addresses in `data`, and
// `lengths`.
struct Result {
  u32* validity;
  u8* data;
  u32* lengths;

  template <typename Stored, typename T>
  __device__ void store(u64 i, u64 rows, Value<T> value) const {
    if (validity) store_warp_bits(validity, rows, i < rows && value.valid);
    put(static_cast<Stored*>(nullptr), i, rows, value.x);
  }

  template <typename Stored, typename T>
  __device__ void put(Stored*, u64 i, u64 rows, T x) const {
    if (i < rows) reinterpret_cast<Stored*>(data)[i] = Stored(x);
  }

  __device__ void put(bool*, u64 i, u64 rows, bool x) const { store_warp_bits(reinterpret_cast<u32*>(data), rows, i < rows && x); }

  __device__ void put(Text*, u64 i, u64 rows, Text x) const {
    if (i >= rows) return;
    reinterpret_cast<const u8**>(data)[i] = x.data;
    lengths[i] = x.length;
  }
};

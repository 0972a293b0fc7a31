// Adding digits at fixed places, in states of N digits. `state.py` explains them, and defines the constants.
#pragma once
#include "compute/view.cuh"

constexpr u64 DIGIT_MASK = (1ull << DIGIT_BITS) - 1;

// What one row adds to its group.
template <int N>
struct Term {
  i64 count = 0, top = 0, flags = 0, digits[N] = {};

  __device__ Term() {}

  __device__ Term(const View& values, u32 what, u64 i) {
    if (what == ADD_STATES) {
      const i64* words = reinterpret_cast<const i64*>(values.data + i * values.width);
      count = words[COUNT];
      if (values.width == 8) return;
      top = words[TOP];
      flags = words[FLAGS];
#pragma unroll
      for (int j = 0; j < N; ++j) digits[j] = words[FIRST_DIGIT + j];
    } else if (values.is_valid(i)) {
      count = 1;
      if (what == ADD_FLOAT) from_float(values.real(i));
      if (what == ADD_EXACT) {
        const i128 x = values.width == 16 ? values.wide_at(i) : values.kind == 'i' ? i128(i64(values.word(i))) : i128(values.word(i));
        cut(magnitude(x), x < 0, 0);
      }
    }
  }

  // Digits take the value's sign, so that those of a small value are mostly zero and need no adding.
  __device__ void cut(u128 size, bool is_negative, int first) {
#pragma unroll
    for (int j = 0; j < DIGITS; ++j) {
      const i64 digit = j < first ? 0 : u64(size >> (j - first) * DIGIT_BITS) & DIGIT_MASK;
      digits[j] = is_negative ? -digit : digit;
    }
  }

  __device__ void from_float(double x) {
    const u64 bits = __double_as_longlong(x), fraction = bits & ((1ull << 52) - 1);
    const u32 biased = bits >> 52 & 0x7FF, exponent = biased ? biased - 1 : 0;
    if (biased == 0x7FF) {
      flags = fraction ? HAS_NAN : x > 0 ? HAS_INFINITY : HAS_NEGATIVE_INFINITY;
    } else {
      top = exponent / DIGIT_BITS + DIGITS - 1;
      cut(u128(fraction | u64(biased != 0) << 52) << exponent % DIGIT_BITS, x < 0, DIGITS - 3);
    }
  }
};

__device__ inline void add_to(i64* word, i64 amount) {
  if (amount) atomicAdd(reinterpret_cast<u64*>(word), u64(amount));
}

// Raises each group's top to that of its highest term, and collects the flags. `term_at` gives a
// row's Term<N>.
template <int N, typename TermAt>
__device__ inline void raise_tops(TermAt term_at, const u32* groups, u64 rows, i64* states) {
  const u64 i = global_thread();
  if (i >= rows) return;
  const Term<N> term = term_at(i);
  u64* state = reinterpret_cast<u64*>(states) + u64(groups ? groups[i] : 0) * (FIRST_DIGIT + N);
  if (u64(term.top) > state[TOP]) atomicMax(state + TOP, u64(term.top));
  if (term.flags & ~state[FLAGS]) atomicOr(state + FLAGS, u64(term.flags));
}

// With `copies`, a block first adds into that many copies of all the states in shared memory, so that
// few groups do not make every thread meet at a few words.
template <int N, typename TermAt>
__device__ inline void add_digits(TermAt term_at, bool has_tops, const u32* groups, u64 rows, i64* states, u32 words,
                                  u32 group_count, u32 copies, i64* staged) {
  const u32 staged_words = group_count * words * copies;
  for (u32 at = threadIdx.x; at < staged_words; at += blockDim.x) staged[at] = 0;
  __syncthreads();
  for (u64 i = global_thread(); i < rows; i += u64(gridDim.x) * blockDim.x) {
    const u64 first = u64(groups ? groups[i] : 0) * words;
    const Term<N> term = term_at(i);
    const auto add = [&](u32 word, i64 amount) {
      if (copies) {
        add_to(staged + (first + word) * copies + (threadIdx.x & (copies - 1)), amount);
      } else {
        add_to(states + first + word, amount);
      }
    };
    add(COUNT, term.count);
    const i64 dropped = has_tops ? states[first + TOP] - term.top : 0;
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (j >= dropped) add(FIRST_DIGIT + j - dropped, term.digits[j]);
    }
  }
  __syncthreads();
  for (u32 word = threadIdx.x; copies && word < group_count * words; word += blockDim.x) {
    i64 sum = 0;
    for (u32 copy = 0; copy < copies; ++copy) sum += staged[word * copies + (copy + word) % copies];
    add_to(states + word, sum);
  }
}

// A state's digits after carrying, as a sign and a magnitude.
template <int N>
struct Total {
  static constexpr int PLACES = N + 2;
  u64 digits[PLACES];
  bool is_negative;

  __device__ explicit Total(const i64* words) {
    is_negative = carry(words, 1) < 0;
    if (is_negative) carry(words, -1);
  }

  __device__ i64 carry(const i64* words, i64 sign) {
    i64 sum = 0;
#pragma unroll
    for (int j = 0; j < PLACES; ++j, sum >>= DIGIT_BITS) {
      if (j < N) sum += sign * words[j];
      digits[j] = sum & DIGIT_MASK;
    }
    return sum;
  }

  // Returns the value, rounded once, and adds to `exponent` the power of 2 that it must be scaled
  // by.
  __device__ double rounded(int& exponent) const {
    u64 bits = 0, rest = 0;
#pragma unroll
    for (int j = PLACES - 1; j >= 0; --j) {
      const int room = min(__clzll(bits) - 1, DIGIT_BITS), left_out = DIGIT_BITS - room;
      bits = bits << room | digits[j] >> left_out;
      rest |= digits[j] & ((1ull << left_out) - 1);
      exponent += left_out;
    }
    const double size = double(i64(bits | (rest != 0)));
    return is_negative ? -size : size;
  }
};

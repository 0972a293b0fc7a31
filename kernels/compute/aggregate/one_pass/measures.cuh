// The measures that one pass can make. `codegen.py` has their sizes, and `state.py` explains sums.
//
// Each has three steps. `add` takes a row into a *cell* in shared memory. `flush` takes a cell into
// its group's *total* in global memory. `write` turns a total into a partial table's state.
// A measure's words start at AT in a cell, and at TOTAL_AT in a total. Word 0 of both counts all the
// rows, and a measure counts only those that it lacks, since most lack none.
#pragma once
#include "compute/aggregate/sums.cuh"
#include "compute/expressions/operations/operations.cuh"

// Shared memory adds 32 bits in one instruction but 64 only in a loop, so a word is two halves.
// The same half of neighbouring cells lies in neighbouring banks.
struct Cell {
  u32 *own, *first;  // `first` is the group's first cell, which holds what its copies share

  __device__ u32* low(u32 word) const { return own + 2 * word * CELLS; }
  __device__ u32* high(u32 word) const { return low(word) + CELLS; }
  __device__ i64 read(u32 word) const { return i64(u64(*high(word)) << 32 | *low(word)); }
  __device__ void count(u32 word) const { atomicAdd(low(word), 1u); }

  __device__ void add(u32 word, i32 amount) const {
    if (!amount) return;
    const u32 before = atomicAdd(low(word), u32(amount));
    const u32 carry = u32(before + u32(amount) < before) - u32(amount < 0);
    if (carry) atomicAdd(high(word), carry);
  }
};

template <u32 AT, u32 TOTAL_AT>
struct Count {
  __device__ static void add(Cell cell, bool counts) {
    if (!counts) cell.count(AT);
  }

  __device__ static void flush(Cell cell, i64* total) { add_to(total + TOTAL_AT, cell.read(AT)); }
  __device__ static void write(const i64* total, i64* state) { state[COUNT] = total[0] - total[TOTAL_AT]; }
};

// A sum of integers or decimals, whose values have at most PLACES digits.
template <u32 AT, u32 TOTAL_AT, int PLACES>
struct ExactSum {
  __device__ static void add(Cell cell, bool counts, i128 x) {
    if (!counts) return cell.count(AT);
    Term<DIGITS> term;
    term.cut(magnitude(x), x < 0, 0);
#pragma unroll
    for (int j = 0; j < PLACES; ++j) cell.add(AT + 1 + j, term.digits[j]);
  }

  __device__ static void flush(Cell cell, i64* total) {
#pragma unroll 1
    for (int j = 0; j <= PLACES; ++j) add_to(total + TOTAL_AT + j, cell.read(AT + j));
  }

  __device__ static void write(const i64* total, i64* state) {
    Count<AT, TOTAL_AT>::write(total, state);
    for (int j = 0; j < PLACES; ++j) state[FIRST_DIGIT + j] = total[TOTAL_AT + 1 + j];
  }
};

// A block goes through its rows twice, first to `survey` each group's top. A total has every place
// that a double can reach, so blocks need not agree on a top: what one drops is below them all.
template <u32 AT, u32 TOTAL_AT>
struct FloatSum {
  __device__ static u32* top(Cell cell) { return Cell{cell.first}.low(AT + 1); }
  __device__ static u32* flags(Cell cell) { return Cell{cell.first}.high(AT + 1); }

  __device__ static void survey(Cell cell, bool counts, double x) {
    if (!counts) return;
    Term<DIGITS> term;
    term.from_float(x);
    if (term.top > *top(cell)) atomicMax(top(cell), u32(term.top));
    if (term.flags & ~*flags(cell)) atomicOr(flags(cell), u32(term.flags));
  }

  __device__ static void add(Cell cell, bool counts, double x) {
    if (!counts) return cell.count(AT);
    Term<DIGITS> term;
    term.from_float(x);
    const int dropped = int(*top(cell)) - int(term.top);
#pragma unroll
    for (int j = 0; j < DIGITS; ++j) {
      if (j >= dropped) cell.add(AT + 2 + j - dropped, term.digits[j]);
    }
  }

  __device__ static void flush(Cell cell, i64* total) {
    Count<AT, TOTAL_AT>::flush(cell, total);
    i64* own = total + TOTAL_AT;
    atomicMax(reinterpret_cast<u64*>(own + TOP), u64(*top(cell)));
    if (*flags(cell)) atomicOr(reinterpret_cast<u64*>(own + FLAGS), u64(*flags(cell)));
#pragma unroll 1
    for (int j = 0; *top(cell) && j < DIGITS; ++j) add_to(own + place(*top(cell), j), cell.read(AT + 2 + j));
  }

  __device__ static void write(const i64* total, i64* state) {
    Count<AT, TOTAL_AT>::write(total, state);
    const i64* own = total + TOTAL_AT;
    state[TOP] = own[TOP];
    state[FLAGS] = own[FLAGS];
    for (int j = 0; own[TOP] && j < DIGITS; ++j) state[FIRST_DIGIT + j] = own[place(own[TOP], j)];
  }

  // Returns which word of a total has digit j of a state with that top.
  __device__ static int place(int top, int j) { return FIRST_DIGIT + top - (DIGITS - 1) + j; }
};

template <typename T>
__device__ inline bool is_beyond(T a, T b, bool is_least) { return is_least ? a < b : b < a; }

// As in extremes.cu: any number beats a NaN, and floats are otherwise ordered by their bits.
__device__ inline bool is_beyond(bool a_is_nan, i64 a, bool b_is_nan, i64 b, bool is_least) {
  const auto ordinal = [](i64 bits) { return bits < 0 ? bits ^ i64(~0ull >> 1) : bits; };
  return a_is_nan != b_is_nan ? b_is_nan : is_beyond(ordinal(a), ordinal(b), is_least);
}

__device__ inline bool is_beyond(double a, double b, bool is_least) {
  return is_beyond(a != a, __double_as_longlong(a), b != b, __double_as_longlong(b), is_least);
}

__device__ inline bool is_beyond(float a, float b, bool is_least) {
  return is_beyond(a != a, __float_as_int(a), b != b, __float_as_int(b), is_least);
}

// A minimum or a maximum. It keeps the best row so far, plus 1, and `value_at` computes a row's
// value again.
template <u32 AT, u32 TOTAL_AT, bool IS_LEAST>
struct Extreme {
  template <typename T, typename ValueAt>
  __device__ static void offer(u32* best, u32 row, T x, ValueAt value_at) {
    for (u32 held = *static_cast<volatile u32*>(best); !held || is_beyond(x, value_at(held - 1), IS_LEAST);) {
      const u32 expected = held;
      held = atomicCAS(best, expected, row + 1);
      if (held == expected) break;
    }
  }

  template <typename T, typename ValueAt>
  __device__ static void add(Cell cell, bool counts, T x, u32 row, ValueAt value_at) {
    if (counts) offer(cell.low(AT), row, x, value_at);
  }

  template <typename ValueAt>
  __device__ static void flush(Cell cell, i64* total, ValueAt value_at) {
    if (const u32 held = *cell.low(AT)) offer(reinterpret_cast<u32*>(total + TOTAL_AT), held - 1, value_at(held - 1), value_at);
  }

  // Its "state" is a row. If the group has no value, any of its rows has the null that is wanted.
  __device__ static void write(const i64* total, i64* state, u32 leader) {
    *state = total[TOTAL_AT] ? total[TOTAL_AT] - 1 : leader;
  }
};

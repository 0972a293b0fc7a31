// CUDA's keywords and built-in functions for the host compiler.
// No standard header is included: each would multiply the time to compile a kernel.
#pragma once
#include "runtime/emulator/thread_state.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __managed__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

#define threadIdx (emulator::thread_state->thread)
#define blockIdx (emulator::thread_state->block)
#define blockDim (emulator::thread_state->block_size)
#define gridDim (emulator::thread_state->grid_size)

using size_t = decltype(sizeof 0);
constexpr int warpSize = 32;

namespace emulator {

static const ThreadState* thread_state;

// A declaration outside any function asks before any launch. All others must then agree with it.
static inline void* dynamic_shared() {
  alignas(128) static char fixed[228 << 10];
  static const bool is_fixed = !thread_state;
  return is_fixed ? fixed : thread_state->shared;
}

template <typename To, typename From>
inline To same_bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));
  return to;
}

template <typename T>
inline T shuffle(unsigned mask, T value, unsigned from_lane) {
  static_assert(sizeof(T) <= 8);
  const auto offer = same_bits<unsigned long long>(value);
  return same_bits<T>(thread_state->exchange(mask, offer, from_lane % 32).value);
}

template <typename... Ready>
struct Caller {
  template <typename Kernel>
  static void call(Kernel kernel, void**, Ready... ready) { kernel(ready...); }

  template <typename Kernel, typename Next, typename... Rest>
  static void call(Kernel kernel, void** arguments, Ready... ready) {
    alignas(Next) char next[sizeof(Next)];  // the arguments lie end to end, unaligned
    __builtin_memcpy(next, *arguments, sizeof next);
    Caller<Ready..., Next>::template call<Kernel, Rest...>(kernel, arguments + 1, ready...,
                                                           *reinterpret_cast<Next*>(next));
  }
};

template <typename... Parameters>
inline void call(void (*kernel)(Parameters...), void** arguments) {
  Caller<>::call<decltype(kernel), Parameters...>(kernel, arguments);
}

// The number of parameters, then the size of each.
template <typename... Parameters>
inline const unsigned* sizes(void (*)(Parameters...)) {
  static const unsigned found[] = {sizeof...(Parameters), sizeof(Parameters)...};
  return found;
}

}  // namespace emulator

// It is expanded among the user's macros, hence the long names.
#define EMULATOR_ENTRY(name, ...)                                                               \
  EMULATOR_EXPORT void emulator_entry_##name(const emulator::ThreadState* emulator_state,       \
                                             void** emulator_arguments) {                       \
    emulator::thread_state = emulator_state;                                                    \
    emulator::call(__VA_ARGS__, emulator_arguments);                                            \
  }                                                                                             \
  EMULATOR_EXPORT const unsigned* emulator_sizes_##name() { return emulator::sizes(__VA_ARGS__); }

// Hidden variables are found by their distance from this one.
extern "C" { __attribute__((visibility("default"))) int emulator_anchor = 0; }

#define EMULATOR_VECTORS(T, name)                                          \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                       \
  struct alignas(16) name##4 { T x, y, z, w; };                            \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }               \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(int, int) EMULATOR_VECTORS(unsigned, uint)
EMULATOR_VECTORS(float, float) EMULATOR_VECTORS(double, double)
struct dim3 : uint3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : uint3{x, y, z} {}
  dim3(uint3 other) : uint3(other) {}
};
struct float3 { float x, y, z; };
inline float3 make_float3(float x, float y, float z) { return {x, y, z}; }

inline void __syncthreads() { emulator::thread_state->barrier(false); }
inline int __syncthreads_count(int vote) { return emulator::thread_state->barrier(vote); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline void __trap() { emulator::thread_state->trap(); }
#define assert(condition) ((condition) ? void() : __trap())
inline void __threadfence() {}
inline void __threadfence_block() {}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::thread_state->exchange(mask, vote != 0, 0).ballot;
}
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <typename T>
inline unsigned __match_any_sync(unsigned mask, T value) {
  const auto offer = emulator::same_bits<unsigned long long>(value);
  return emulator::thread_state->exchange(mask, offer, emulator::FIND_PEERS).peers;
}

template <typename T>
inline T __shfl_sync(unsigned mask, T value, int from, int width = 32) {
  const unsigned lane = emulator::thread_state->lane;
  return emulator::shuffle(mask, value, lane - lane % width + (from & (width - 1)));
}
template <typename T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const unsigned lane = emulator::thread_state->lane;
  return emulator::shuffle(mask, value, lane % width >= distance ? lane - distance : lane);
}
template <typename T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const unsigned lane = emulator::thread_state->lane;
  return emulator::shuffle(mask, value, lane % width + distance < width ? lane + distance : lane);
}
template <typename T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const unsigned lane = emulator::thread_state->lane, other = lane ^ flip;
  return emulator::shuffle(mask, value, other / width <= lane / width ? other : lane);
}

// A fiber is never interrupted, so plain updates are atomic.
#define EMULATOR_ATOMIC(name, updated) \
  template <typename T, typename U>    \
  inline T name(T* at, U operand) {    \
    const T old = *at, x = operand;    \
    *at = updated;                     \
    return old;                        \
  }
EMULATOR_ATOMIC(atomicAdd, old + x)
EMULATOR_ATOMIC(atomicSub, old - x)
EMULATOR_ATOMIC(atomicAnd, old & x)
EMULATOR_ATOMIC(atomicOr, old | x)
EMULATOR_ATOMIC(atomicXor, old ^ x)
EMULATOR_ATOMIC(atomicMin, x < old ? x : old)
EMULATOR_ATOMIC(atomicMax, x > old ? x : old)
EMULATOR_ATOMIC(atomicExch, x)
template <typename T, typename U, typename V>
inline T atomicCAS(T* at, U expected, V desired) {
  const T old = *at;
  if (old == T(expected)) *at = desired;
  return old;
}

template <typename T>
inline T __ldg(const T* at) { return *at; }
template <typename T>
inline void __stwb(T* at, T value) { *at = value; }
template <typename T>
inline void __stcs(T* at, T value) { *at = value; }
template <typename A, typename B>
inline auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <typename A, typename B>
inline auto max(A a, B b) -> decltype(a + b) { return b > a || a != a ? b : a; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned picked = 0;
  for (int k = 0; k < 4; ++k) picked |= unsigned(bytes >> 8 * (selector >> 4 * k & 7) & 255) << 8 * k;
  return picked;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> shift % 32;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << shift % 32 >> 32;
}
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline float __int_as_float(int x) { return emulator::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::same_bits<float>(x); }
inline int __float_as_int(float x) { return emulator::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::same_bits<unsigned>(x); }
inline double __longlong_as_double(long long x) { return emulator::same_bits<double>(x); }
inline long long __double_as_longlong(double x) { return emulator::same_bits<long long>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return emulator::same_bits<double>((unsigned long long)high << 32 | unsigned(low));
}

#define EMULATOR_MATH(name, PARAMETERS, ...)                                            \
  extern "C" double name(PARAMETERS(double));                                           \
  extern "C" float name##f(PARAMETERS(float));                                          \
  inline float name(PARAMETERS(float)) { return name##f(__VA_ARGS__); }
#define EMULATOR_X(T) T x
#define EMULATOR_XY(T) T x, T y
#define EMULATOR_XYZ(T) T x, T y, T z
#define EMULATOR_UNARY(name) EMULATOR_MATH(name, EMULATOR_X, x)
#define EMULATOR_BINARY(name) EMULATOR_MATH(name, EMULATOR_XY, x, y)
EMULATOR_UNARY(fabs) EMULATOR_UNARY(sqrt) EMULATOR_UNARY(cbrt) EMULATOR_UNARY(floor)
EMULATOR_UNARY(ceil) EMULATOR_UNARY(trunc) EMULATOR_UNARY(round) EMULATOR_UNARY(rint)
EMULATOR_UNARY(exp) EMULATOR_UNARY(exp2) EMULATOR_UNARY(expm1) EMULATOR_UNARY(log)
EMULATOR_UNARY(log2) EMULATOR_UNARY(log10) EMULATOR_UNARY(log1p) EMULATOR_UNARY(erf)
EMULATOR_UNARY(erfc) EMULATOR_UNARY(sin) EMULATOR_UNARY(cos) EMULATOR_UNARY(tan)
EMULATOR_UNARY(asin) EMULATOR_UNARY(acos) EMULATOR_UNARY(atan) EMULATOR_UNARY(sinh)
EMULATOR_UNARY(cosh) EMULATOR_UNARY(tanh) EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmax)
EMULATOR_BINARY(fmod) EMULATOR_BINARY(pow) EMULATOR_BINARY(atan2) EMULATOR_BINARY(copysign)
EMULATOR_MATH(fma, EMULATOR_XYZ, x, y, z)
EMULATOR_BINARY(hypot)
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
extern "C" int printf(const char* format, ...);
extern "C" double ldexp(double x, int exponent);
extern "C" int ilogb(double x);
template <typename T> inline bool isnan(T x) { return __builtin_isnan(x); }
template <typename T> inline bool isinf(T x) { return __builtin_isinf(x); }
template <typename T> inline bool isfinite(T x) { return __builtin_isfinite(x); }
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_PI 3.14159265358979323846
namespace std {
using ::fabs, ::sqrt, ::cbrt, ::floor, ::ceil, ::trunc, ::round, ::exp, ::expm1, ::log, ::log1p, ::log2;
using ::log10, ::erf, ::erfc, ::sin, ::cos, ::tan, ::atan2, ::tanh, ::pow, ::fmin, ::fmax, ::fma;
using ::hypot, ::isnan, ::isinf, ::isfinite;
}

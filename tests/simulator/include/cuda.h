// What NVRTC gives every kernel: CUDA's keywords and built-in functions, in plain C++.

#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "threads.h"

#define __CUDACC_VER_MAJOR__ 13
#define __device__
#define __host__
#define __global__
#define __constant__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)

template <class... Parameter, size_t... index>
void call_with(void (*kernel)(Parameter...), void **arguments, std::index_sequence<index...>) {
  kernel(*static_cast<Parameter *>(arguments[index])...);
}

template <class... Parameter>
void call_with(void (*kernel)(Parameter...), void **arguments) {
  call_with(kernel, arguments, std::index_sequence_for<Parameter...>());
}

// The kernel's name comes last, as that of a template has commas.
#define SIMULATED_ENTRY(threads_meet, ...)                                                      \
  extern "C" [[gnu::visibility("default")]] void entry(const dim3 *shape, void **arguments) {   \
    Kernel kernel = [](void **given) { call_with(__VA_ARGS__, given); };                        \
    run_grid(kernel, shape, arguments, threads_meet);                                           \
  }

// Barriers, and exchanges within a warp.

const int warpSize = 32;
inline void __syncthreads() { pause_thread(AT_BLOCK_BARRIER); }
inline void __syncwarp(unsigned = 0) { pause_thread(AT_WARP_BARRIER); }
inline void __threadfence() {}
inline int own_lane() { return threadIdx.x % warpSize; }

template <class T>
T value_of_lane(T own, int lane) {
  static T offered[1024];
  offered[threadIdx.x] = own;
  __syncwarp();
  T taken = offered[threadIdx.x - own_lane() + lane];
  __syncwarp();
  return taken;
}

template <class T>
T __shfl_sync(unsigned, T own, int lane, int width = warpSize) {
  return value_of_lane(own, own_lane() / width * width + lane % width);
}

template <class T>
T __shfl_up_sync(unsigned, T own, int step, int width = warpSize) {
  return value_of_lane(own, own_lane() - (own_lane() % width < step ? 0 : step));
}

template <class T>
T __shfl_down_sync(unsigned, T own, int step, int width = warpSize) {
  return value_of_lane(own, own_lane() + (own_lane() % width + step < width ? step : 0));
}

template <class T>
T __shfl_xor_sync(unsigned, T own, int mask, int = warpSize) {
  return value_of_lane(own, own_lane() ^ mask);
}

inline bool __any_sync(unsigned mask, bool own) {
  for (int step = 1; step < warpSize; step *= 2) own |= __shfl_xor_sync(mask, own, step);
  return own;
}

// Only one thread runs at a time, so every update is atomic.

#define ATOMIC(name, result)                                    \
  template <class T>                                            \
  T name(T *target, std::enable_if_t<std::is_arithmetic_v<T>, T> given) { \
    T old = *target;                                            \
    *target = result;                                           \
    return old;                                                 \
  }
ATOMIC(atomicAdd, old + given)
ATOMIC(atomicSub, old - given)
ATOMIC(atomicMax, old > given ? old : given)
ATOMIC(atomicMin, old < given ? old : given)
ATOMIC(atomicAnd, old & given)
ATOMIC(atomicOr, old | given)
ATOMIC(atomicXor, old ^ given)
ATOMIC(atomicInc, old >= given ? 0 : old + 1)
ATOMIC(atomicExch, given)

template <class T>
T atomicCAS(T *target, std::common_type_t<T> expected, std::common_type_t<T> given) {
  return atomicExch(target, *target == expected ? given : *target);
}

// Bits.

template <class To, class From>
To same_bits(From value) {
  return __builtin_bit_cast(To, value);
}

#define __int_as_float same_bits<float, int>
#define __float_as_int same_bits<int, float>
#define __uint_as_float same_bits<float, unsigned>
#define __float_as_uint same_bits<unsigned, float>
#define __longlong_as_double same_bits<double, long long>
#define __double_as_longlong same_bits<long long, double>
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

// Mathematics that C++ lacks, or names otherwise.

#define __float2ll_rn llrintf
#define __double2ll_rn llrint
inline float rsqrt(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double sinpi(double x) { return sin(M_PI * x); }
inline double cospi(double x) { return cos(M_PI * x); }
inline double cyl_bessel_i0(double x) { return fabs(x) < 714 ? std::cyl_bessel_i(0.0, fabs(x)) : x * x * INFINITY; }
#define cyl_bessel_i0f cyl_bessel_i0

// Of a number and a NaN, CUDA's min and max give the number.
template <class A, class B, class = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>
auto min(A a, B b) {
  return a < b || b != b ? a : b;
}

template <class A, class B, class = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>
auto max(A a, B b) {
  return a > b || b != b ? a : b;
}

// Every kernel includes these, so they are compiled once.
#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>

// The words of CUDA C++ that NVRTC knows without any header, for the host's compiler.
#pragma once
#include "machine.h"

#define __global__ inline  // so that only the kernel that is asked for gets built
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __constant__ const
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (uint3{machine::thread(), 0, 0})
#define blockIdx (machine::block())
#define blockDim (uint3{machine::threads(), 1, 1})
#define gridDim (machine::grid())
#define __syncthreads() machine::sync_block(__LINE__)

using size_t = unsigned long;
constexpr int warpSize = 32;

#define VECTORS(name, T)                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                         \
  struct alignas(sizeof(T) < 4 ? 8 : 16) name##4 { T x, y, z, w; };          \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(double, double) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(ushort, unsigned short)
#undef VECTORS

#define UNARY(name)                                                \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                           \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(sqrt) UNARY(fabs) UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2) UNARY(floor) UNARY(rint)
BINARY(fmin) BINARY(fmax) BINARY(pow) BINARY(copysign)
#undef UNARY
#undef BINARY

inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fdividef(float x, float y) { return x / y; }
template <class T> bool isnan(T x) { return x != x; }
template <class T> T abs(T x) { return x < 0 ? -x : x; }
// CUDA's min and max ignore a NaN.
template <class A, class B> constexpr auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> constexpr auto max(A a, B b) { return b > a || a != a ? b : a; }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
inline void __threadfence() {}
inline void __syncwarp(unsigned mask = ~0u) { machine::sync_warp(mask); }

template <class T, class U> [[gnu::no_sanitize_thread]] T atomicAdd(T* address, U value) {
  static_assert(T(0.5) == 0, "a float atomic would make runs differ");
  machine::atomic(address, sizeof(T));
  return (*address += value) - value;
}

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  union { unsigned long bits; T value; } word = {};
  word.value = value;
  word.bits = machine::shuffle(mask, word.bits, lane & 31);
  return word.value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flips) {
  return __shfl_sync(mask, value, threadIdx.x ^ flips);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned by) {
  return __shfl_sync(mask, value, threadIdx.x + (threadIdx.x % 32 + by < 32 ? by : 0));
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned by) {
  return __shfl_sync(mask, value, threadIdx.x - (threadIdx.x % 32 >= by ? by : 0));
}

// Activations, eight channels at a time. FLOAT32 chooses their storage type.
#pragma once
#include "primitives.cuh"

#if FLOAT32
typedef float Stored;
#else
typedef half_bits Stored;
#endif
typedef long long Index;

struct Eight {
  float at[8];
};

// `load_packed` gives eight channels in the fewest registers, and does not wait for them.
#if FLOAT32
typedef Eight Packed;
#else
typedef uint4 Packed;
#endif

__device__ __forceinline__ Eight load_packed(const float* source) {
  const float4 a = ((const float4*)source)[0], b = ((const float4*)source)[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ __forceinline__ uint4 load_packed(const half_bits* source) {
  return *(const uint4*)source;
}

__device__ __forceinline__ Eight unpack(const Eight& values) { return values; }

__device__ __forceinline__ Eight unpack(const uint4& pairs) {
  Eight values;
  unpack_halves(pairs.x, values.at[0], values.at[1]);
  unpack_halves(pairs.y, values.at[2], values.at[3]);
  unpack_halves(pairs.z, values.at[4], values.at[5]);
  unpack_halves(pairs.w, values.at[6], values.at[7]);
  return values;
}

template <class Number>
__device__ __forceinline__ Eight load_eight(const Number* source) {
  return unpack(load_packed(source));
}

__device__ __forceinline__ void store_eight(float* target, const Eight& values) {
  const float* v = values.at;
  ((float4*)target)[0] = make_float4(v[0], v[1], v[2], v[3]);
  ((float4*)target)[1] = make_float4(v[4], v[5], v[6], v[7]);
}

__device__ __forceinline__ void store_eight(half_bits* target, const Eight& values) {
  const float* v = values.at;
  *(uint4*)target = make_uint4(pack_halves(v[0], v[1]), pack_halves(v[2], v[3]),
                               pack_halves(v[4], v[5]), pack_halves(v[6], v[7]));
}

// Starts a copy to shared memory, of zeros if `!present`.
__device__ __forceinline__ void copy_eight(Stored* shared, const Stored* global, bool present) {
  copy_async(shared, global, present);
  if (FLOAT32) copy_async(shared + 4, global + 4, present);
}

__device__ __forceinline__ void add_to(Eight& sum, const Eight& term) {
#pragma unroll
  for (int i = 0; i < 8; ++i) sum.at[i] += term.at[i];
}

// From an unpadded array of one number a channel, which may be null.
__device__ __forceinline__ Eight per_channel(const float* values, int first, int channels,
                                             float otherwise) {
  Eight result;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    result.at[i] = values && first + i < channels ? values[first + i] : otherwise;
  return result;
}

// The twins of formulas.py.
__device__ __forceinline__ float leaky_relu(float value, float slope) {
  return value > 0.0f ? value : value * slope;
}

__device__ __forceinline__ float leaky_relu_derivative(float value, float slope) {
  return value > 0.0f ? 1.0f : slope;
}

// How eight channels of an Operand are read.
struct Map {
  Eight scale, shift;
  float slope;

  __device__ __forceinline__ Map(const float* scales, const float* shifts, float slope, int first,
                                 int channels)
      : scale(per_channel(scales, first, channels, 1.0f)),
        shift(per_channel(shifts, first, channels, 0.0f)),
        slope(slope) {}

  __device__ __forceinline__ Eight operator()(Eight values) const {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values.at[i] = leaky_relu(values.at[i] * scale.at[i] + shift.at[i], slope);
    return values;
  }
};

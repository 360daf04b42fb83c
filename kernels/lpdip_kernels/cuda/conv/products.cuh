// Products of matrices in shared memory, by a team of four warps, on whatever the GPU has.
#pragma once
#include "activations.cuh"

constexpr int TEAM = 128;

// The shuffle tells the compiler that a whole warp has the same one.
__device__ __forceinline__ int own_team() { return __shfl_sync(~0u, (int)threadIdx.x / TEAM, 0); }

// Made of 8×8 cores of 64 neighbouring elements, and two cores deep along the axis that is summed.
// Within a core that axis is the inner one, or the outer one if the product is `Transposed`.
// Steps, from a core to the next, and offsets count in vectors of eight elements.
struct Matrix {
#if HAS_WARPGROUPS && !FLOAT32
  u32 low, high;

  // The shuffle keeps the compiler from working the address out again for every product.
  __device__ __forceinline__ Matrix(const Stored* start, int side_step, int depth_step)
      : low(__shfl_sync(~0u, shared_address(start) % (1 << 18) / 16 | depth_step << 16, 0)),
        high(side_step) {}

  __device__ __forceinline__ unsigned long long descriptor(int offset) const {
    return (unsigned long long)high << 32 | (low + offset);
  }
#else
  const Stored* start;
  int side_step, depth_step;

  __device__ __forceinline__ const Stored* core(int offset, int side, int depth) const {
    return start + 8 * (offset + side * side_step + depth * depth_step);
  }
#endif
};

// Count sums of 64 × Width. A thread holds, in at[product][4 i + 2 j + k], the row
// 16 (warp % 4) + 8 j + lane / 4 and the column 8 i + 2 (lane % 4) + k.
// From `add` to `commit` and `wait`, nothing else may use the sums or write the matrices.
template <int Count, int Width, bool Transposed>
struct Products {
  float at[Count][Width / 2];

#if HAS_WARPGROUPS && !FLOAT32
  static constexpr bool AS_A_TEAM = true;
  static __device__ __forceinline__ void publish() { publish_to_warpgroups(); }
  __device__ __forceinline__ void commit() { warpgroup_commit(); }
  __device__ __forceinline__ void wait() { warpgroup_wait(), pin_all(); }

  __device__ __forceinline__ void pin_all() {
#pragma unroll
    for (int i = 0; i < Count * Width / 2; ++i) pin(at[i / (Width / 2)][i % (Width / 2)]);
  }
#else
  static constexpr bool AS_A_TEAM = false;
  static __device__ __forceinline__ void publish() {}
  __device__ __forceinline__ void commit() {}
  __device__ __forceinline__ void wait() {}
#endif

  // Product i gains (`a` at a_offset + offsets[i]) × (`b` at b_offset).
  __device__ __forceinline__ void add(const Matrix& a, int a_offset, const int (&offsets)[Count],
                                      const Matrix& b, int b_offset) {
    [[maybe_unused]] const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
#if FLOAT32
    auto element = [](const Matrix& matrix, int offset, int core, int side, int depth) {
      return matrix.core(offset, core,
                         depth / 8)[Transposed ? depth % 8 * 8 + side : side * 8 + depth % 8];
    };
#pragma unroll 1
    for (int depth = 0; depth < 16; ++depth) {
      float rows[Count][2];
#pragma unroll
      for (int i = 0; i < 2 * Count; ++i)
        rows[i / 2][i % 2] =
            element(a, a_offset + offsets[i / 2], 2 * warp + i % 2, lane / 4, depth);
#pragma unroll
      for (int column = 0; column < Width / 4; ++column) {
        const float value = element(b, b_offset, column / 2, lane % 4 * 2 + column % 2, depth);
#pragma unroll
        for (int i = 0; i < 2 * Count; ++i)
          at[i / 2][column / 2 * 4 + i % 2 * 2 + column % 2] += rows[i / 2][i % 2] * value;
      }
    }
#elif HAS_WARPGROUPS
    warpgroup_begin();
#pragma unroll
    for (int i = 0; i < Count; ++i)
      warpgroup_multiply_add<Width, Transposed>(at[i], a.descriptor(a_offset + offsets[i]),
                                                b.descriptor(b_offset));
#else
    u32 rows[Count][4], columns[4];
#pragma unroll
    for (int i = 0; i < Count; ++i)
      load_matrices<Transposed>(
          rows[i], a.core(a_offset + offsets[i] + lane % 8, 2 * warp + lane / 8 % 2, lane / 16));
#pragma unroll
    for (int pair = 0; pair < Width / 16; ++pair) {
      load_matrices<Transposed>(columns,
                                b.core(b_offset + lane % 8, 2 * pair + lane / 16, lane / 8 % 2));
#pragma unroll
      for (int i = 0; i < 2 * Count; ++i)
        multiply_add(*(float(*)[4])&at[i / 2][pair * 8 + i % 2 * 4], rows[i / 2],
                     columns[i % 2 * 2], columns[i % 2 * 2 + 1]);
    }
#endif
  }
};

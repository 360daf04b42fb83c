// Sums or peaks of rows, in a fixed order. FLOAT64 chooses the type.
#include "primitives.cuh"

#if FLOAT64
typedef double Real;
#else
typedef float Real;
#endif

constexpr int THREADS = 256;

__device__ __forceinline__ Real join(Real so_far, Real value, bool peak) {
  if (!peak) return so_far + value;
  if (value < 0) value = -value;
  return value > so_far || value != value ? value : so_far;
}

// Each of `parts` blocks takes its share of a row, and writes out[row][part].
extern "C" __global__ void __launch_bounds__(THREADS)
reduce(Real* out, const Real* values, long long length, int parts, int peak) {
  Real* const shares = (Real*)dynamic_shared();
  const Real* const row = values + blockIdx.x / parts * length;
  Real result = 0;
#pragma unroll 8
  for (long long i = blockIdx.x % parts * THREADS + threadIdx.x; i < length; i += parts * THREADS)
    result = join(result, row[i], peak);
  for (int apart = 16; apart; apart /= 2)
    result = join(result, __shfl_xor_sync(~0u, result, apart), peak);
  if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32] = result;
  __syncthreads();
  if (threadIdx.x) return;
  for (int warp = 1; warp < THREADS / 32; ++warp) result = join(result, shares[warp], peak);
  out[blockIdx.x] = result;
}

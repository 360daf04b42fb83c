// The per-channel end of batch normalisation, from sums that other kernels leave in
// [rows][2][stored channels]. A block takes eight channels.
#include "activations.cuh"

// Threads 0 to 7 get both sums of their channel.
__device__ __forceinline__ void add_rows(float& first, float& second, const float* partial,
                                         int rows) {
  float* const shares = (float*)dynamic_shared();
  const int stored = gridDim.x * 8, column = threadIdx.x % 16;
  const float* const start = partial + column / 8 * stored + blockIdx.x * 8 + column % 8;
  float sum = 0.0f;
#pragma unroll 16
  for (int row = threadIdx.x / 16; row < rows; row += blockDim.x / 16)
    sum += start[row * 2 * stored];
  shares[threadIdx.x] = sum;
  __syncthreads();
  first = second = 0.0f;
  if (threadIdx.x < 8)
    for (int i = threadIdx.x; i < blockDim.x; i += 16) first += shares[i], second += shares[i + 8];
}

// From the sums of the values and of their squares.
extern "C" __global__ void normalise(float* mean, float* inverse_std, float* scale, float* shift,
                                     const float* partial, const float* gain, const float* bias,
                                     int rows, int channels, float per_pixel, float floor) {
  float sum, squares;
  add_rows(sum, squares, partial, rows);
  const int channel = blockIdx.x * 8 + threadIdx.x;
  if (threadIdx.x >= 8 || channel >= channels) return;
  const float average = sum * per_pixel, variance = squares * per_pixel - average * average;
  const float inverse = 1.0f / sqrtf((variance < 0.0f ? 0.0f : variance) + floor);
  mean[channel] = average;
  inverse_std[channel] = inverse;
  scale[channel] = gain[channel] * inverse;
  shift[channel] = bias[channel] - average * gain[channel] * inverse;
}

// From the sums of the gradient and of its product with the centred values. The statistics add
// `tilt × value + offset` to each gradient. Without them (a null `mean`) only the bias has one.
extern "C" __global__ void parameter_gradients(float* gain_gradient, float* bias_gradient,
                                               float* tilt, float* offset, const float* partial,
                                               const float* mean, const float* inverse_std,
                                               const float* scale, int rows, int channels,
                                               float per_pixel) {
  float sum, product;
  add_rows(sum, product, partial, rows);
  const int channel = blockIdx.x * 8 + threadIdx.x;
  if (threadIdx.x >= 8 || channel >= channels) return;
  if (bias_gradient) bias_gradient[channel] = sum;
  if (!mean) return;
  const float inverse = inverse_std[channel], share = scale[channel] * per_pixel;
  const float slope = -share * product * inverse * inverse;
  if (gain_gradient) gain_gradient[channel] = product * inverse;
  tilt[channel] = slope;
  offset[channel] = -share * sum - slope * mean[channel];
}

// Kernels that read and write activations a pixel at a time. A thread keeps to eight channels,
// so that their parameters and sums stay in its registers.
#include "activations.cuh"

constexpr int THREADS = 256;

struct Extent {
  int batch, height, width, stored;  // of the output
  int channels;                      // without padding
  int lanes;                         // threads to a pixel, within one block
};

struct Walk {
  int channel, rows;  // a block takes `rows` pixels at once
  Index first, stride, pixels;

  __device__ __forceinline__ Walk(const Extent& extent)
      : channel((blockIdx.y * extent.lanes + threadIdx.x % extent.lanes) * 8),
        rows(THREADS / extent.lanes),
        first((Index)blockIdx.x * rows + threadIdx.x / extent.lanes),
        stride((Index)gridDim.x * rows),
        pixels((Index)extent.batch * extent.height * extent.width) {
    if (threadIdx.x >= rows * extent.lanes || channel >= extent.stored) first = pixels;
  }
};

// Writes the block's two sums of each channel to its row of [gridDim.x][2][stored].
__device__ __forceinline__ void write_sums(float* partial, const Extent& extent, int rows,
                                           const Eight& first, const Eight& second) {
  float* const shares = (float*)dynamic_shared();
  store_eight(shares + threadIdx.x * 8, first);
  store_eight(shares + (THREADS + threadIdx.x) * 8, second);
  __syncthreads();
  const int span = extent.lanes * 8;
  for (int i = threadIdx.x; i < 2 * span; i += THREADS) {
    const int which = i / span, channel = blockIdx.y * span + i % span;
    float sum = 0.0f;
    for (int row = 0; row < rows; ++row) sum += shares[which * THREADS * 8 + row * span + i % span];
    if (channel < extent.stored) partial[(blockIdx.x * 2 + which) * extent.stored + channel] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
load(Stored* out, const float* values, const float* factor, const __grid_constant__ Extent extent,
     int height, int width) {
  const Walk walk(extent);
  const float multiplier = factor ? *factor : 1.0f;
  for (Index pixel = walk.first; pixel < walk.pixels; pixel += walk.stride) {
    const int line = pixel / extent.width, column = pixel - (Index)line * extent.width;
    const int row = line % extent.height;
    const Index source = ((Index)(line / extent.height) * height + row) * width + column;
    const int channels = row < height && column < width ? extent.channels : 0;
    Eight eight = per_channel(values + source * extent.channels, walk.channel, channels, 0.0f);
#pragma unroll
    for (int i = 0; i < 8; ++i) eight.at[i] *= multiplier;
    store_eight(out + pixel * extent.stored + walk.channel, eight);
  }
}

// `height` and `width` are those of x: the output's, half of them, or twice.
extern "C" __global__ void __launch_bounds__(THREADS)
combine(Stored* out, float* partial, const Stored* x, const float* scale, const float* shift,
        float slope, const Stored* addend, const __grid_constant__ Extent extent, int height,
        int width) {
  const Walk walk(extent);
  const Map map(scale, shift, slope, walk.channel, extent.channels);
  auto read = [&](Index pixel) {
    return map(load_eight(x + pixel * extent.stored + walk.channel));
  };
  Eight sums = {}, squares = {};
  for (Index pixel = walk.first; pixel < walk.pixels; pixel += walk.stride) {
    Eight values;
    if (height == extent.height) {
      values = read(pixel);
    } else {
      const Index line = pixel / extent.width, column = pixel - line * extent.width;
      const Index source = height < extent.height ? line / 2 * width + column / 2
                                                  : line * 2 * width + column * 2;
      values = read(source);
      if (height > extent.height)
        for (int i = 1; i < 4; ++i) add_to(values, read(source + i / 2 * width + i % 2));
    }
    const Index offset = pixel * extent.stored + walk.channel;
    if (addend) add_to(values, load_eight(addend + offset));
    store_eight(out + offset, values);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      sums.at[i] += values.at[i], squares.at[i] += values.at[i] * values.at[i];
  }
  if (partial) write_sums(partial, extent, walk.rows, sums, squares);
}

__device__ __forceinline__ Eight before_activation(Eight gradient, const Eight& values,
                                                   const Map& map) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    gradient.at[i] *=
        leaky_relu_derivative(values.at[i] * map.scale.at[i] + map.shift.at[i], map.slope);
  return gradient;
}

// The sums that parameter_gradients in batchnorm.cu needs.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
gradient_sums(float* partial, const Stored* gradient, const Stored* x, const float* scale,
              const float* shift, float slope, const float* mean,
              const __grid_constant__ Extent extent) {
  const Walk walk(extent);
  const Map map(scale, shift, slope, walk.channel, extent.channels);
  const Eight centre = per_channel(mean, walk.channel, extent.channels, 0.0f);
  Eight sums = {}, products = {};
#pragma unroll 2
  for (Index pixel = walk.first; pixel < walk.pixels; pixel += walk.stride) {
    const Index offset = pixel * extent.stored + walk.channel;
    const Eight values = load_eight(x + offset);
    const Eight inner = before_activation(load_eight(gradient + offset), values, map);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      sums.at[i] += inner.at[i], products.at[i] += inner.at[i] * (values.at[i] - centre.at[i]);
  }
  write_sums(partial, extent, walk.rows, sums, products);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
operand_gradient(Stored* out, const Stored* gradient, const Stored* x, const float* scale,
                 const float* shift, float slope, const float* tilts, const float* offsets,
                 const Stored* addend, const __grid_constant__ Extent extent) {
  const Walk walk(extent);
  const Map map(scale, shift, slope, walk.channel, extent.channels);
  const Eight tilt = per_channel(tilts, walk.channel, extent.channels, 0.0f);
  const Eight constant = per_channel(offsets, walk.channel, extent.channels, 0.0f);
  // Backwards, since gradient_sums has just left the end of both arrays in the cache.
  for (Index pixel = walk.pixels - 1 - walk.first; pixel >= 0; pixel -= walk.stride) {
    const Index offset = pixel * extent.stored + walk.channel;
    const Eight values = load_eight(x + offset);
    Eight result = before_activation(load_eight(gradient + offset), values, map);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      result.at[i] = result.at[i] * map.scale.at[i] + tilt.at[i] * values.at[i] + constant.at[i];
    if (addend) add_to(result, load_eight(addend + offset));
    store_eight(out + offset, result);
  }
}

// Convolution as an implicit GEMM on the tensor cores: pixels × (taps, inputs) × outputs.
// With the adjoint stencil and transposed weights, the same kernel gives the input's gradient.
//
// A tile of the input is fetched and normalised once, and serves every tap from shared memory.
// Weights come straight from the cache, in the order of the tensor cores' fragments.
//
// WARP_COLUMNS (1 or 2) warps share a tile's outputs, and each takes BLOCKS × 32 of them.
#include "tiles.cuh"

constexpr int THREADS = 128;
constexpr int WARP_ROWS = 4 / WARP_COLUMNS, ROWS = TILE_ROWS / WARP_ROWS;  // ROWS of a tile a warp

// A block is four 16×8 products. Their columns are dealt out so that each thread ends with eight
// neighbouring channels, which it stores as one vector.
__device__ __forceinline__ int channel_in_block(int product, int column) {
  return column / 2 * 8 + product * 2 + column % 2;
}

// packed is [block of 32 outputs][tap][16 inputs][512], and each thread makes eight of those.
extern "C" __global__ void pack_weights(Stored* packed, const float* weights,
                                        const __grid_constant__ Tiling tiling, int input_stride,
                                        int output_stride, int depth, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const int lane = index % 32, half = index / 32 % 2, slice = index / 64;
  const int tap = slice / depth % tiling.taps, block = slice / depth / tiling.taps;
  Eight sums = {};
  for (int weight = 0; tiling.tap_weights[tap] >> weight; ++weight) {
    if (!(tiling.tap_weights[tap] >> weight & 1)) continue;
    const float* matrix = weights + (Index)weight * tiling.inputs * tiling.outputs;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = FLOAT32 ? index % 64 / 4 : lane % 4 * 2 + i % 2 + i / 2 % 2 * 8;
      const int column = FLOAT32 ? lane % 4 * 8 + i : channel_in_block(half * 2 + i / 4, lane / 4);
      const int input = slice % depth * 16 + row, output = block * 32 + column;
      if (input < tiling.inputs && output < tiling.outputs)
        sums.at[i] += matrix[input * input_stride + output * output_stride];
    }
  }
  store_eight(packed + (Index)index * 8, sums);
}

// Gradients that fall just outside the image wait in a ring: top, bottom, left, right.
__device__ __forceinline__ Index ring_offset(const Image& image, int batch, int row, int column) {
  const int across = image.width + 2;
  const int place = row < 0              ? column + 1
                    : row == image.height ? across + column + 1
                                          : 2 * across + row + (column < 0 ? 0 : image.height);
  return ((Index)batch * 2 * (across + image.height) + place) * image.channels;
}

// Adds the ring to the pixels that the edge read in its place: two rows, then two columns.
extern "C" __global__ void fold_ring(Stored* out, const Stored* ring,
                                     const __grid_constant__ Image image, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const int height = image.height, width = image.width, lanes = image.channels / 8;
  const int channel = index % lanes * 8, place = index / lanes % (2 * (width + height));
  const int batch = index / lanes / (2 * (width + height));
  const int top = source_of(-1, height, image.edge), bottom = source_of(height, height, image.edge);
  const int left = source_of(-1, width, image.edge), right = source_of(width, width, image.edge);
  const bool in_row = place < 2 * width, second = place % 2;
  const int row = in_row ? (second ? bottom : top) : place / 2 - width;
  const int column = in_row ? place / 2 : (second ? right : left);
  if (in_row ? second && top == bottom : row == top || row == bottom || (second && left == right))
    return;  // another thread has this pixel
  Stored* target = out + (((Index)batch * height + row) * width + column) * image.channels + channel;
  Eight sum = load_eight(target);
  for (int from = 1; from < 9; ++from) {
    const int down = from / 3 == 0 ? row : from / 3 == 1 ? -1 : height;
    const int across = from % 3 == 0 ? column : from % 3 == 1 ? -1 : width;
    if (source_of(down, height, image.edge) == row && source_of(across, width, image.edge) == column)
      add_to(sum, load_eight(ring + ring_offset(image, batch, down, across) + channel));
  }
  store_eight(target, sum);
}

typedef float Sums[ROWS][BLOCKS][4][4];

// Sixteen inputs of one tap, for a warp's outputs.
struct Slice {
#if FLOAT32
  const float* weights;
  Index block_stride;

  __device__ __forceinline__ void load(const Stored* packed, Index stride) {
    weights = packed, block_stride = stride;
  }

  __device__ __forceinline__ void multiply(Sums& sums, const Stored* pixels, int pitch,
                                           int row_pitch) const {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int input = 0; input < 16; ++input)
#pragma unroll
      for (int block = 0; block < BLOCKS; ++block) {
        const Eight row = load_eight(weights + block * block_stride + input * 32 + lane % 4 * 8);
#pragma unroll
        for (int i = 0; i < ROWS * 16; ++i) {
          const int down = i / 16, half = i / 8 % 2, channel = i % 8;
          const float value = pixels[down * row_pitch + (lane / 4 + half * 8) * pitch + input];
          sums[down][block][channel / 2][half * 2 + channel % 2] += value * row.at[channel];
        }
      }
  }
#else
  uint4 fragments[BLOCKS][2];

  __device__ __forceinline__ void load(const Stored* packed, Index block_stride) {
#pragma unroll
    for (int i = 0; i < 2 * BLOCKS; ++i)
      fragments[i / 2][i % 2] =
          ((const uint4*)(packed + i / 2 * block_stride))[i % 2 * 32 + threadIdx.x % 32];
  }

  __device__ __forceinline__ void multiply(Sums& sums, const Stored* pixels, int pitch,
                                           int row_pitch) const {
    const int lane = threadIdx.x % 32;
    u32 rows[ROWS][4];
#pragma unroll
    for (int down = 0; down < ROWS; ++down)
      load_matrices<false>(rows[down], pixels + down * row_pitch + lane % 16 * pitch + lane / 16 * 8);
#pragma unroll
    for (int down = 0; down < ROWS; ++down)
#pragma unroll
      for (int i = 0; i < 2 * BLOCKS; ++i) {
        const uint4 pair = fragments[i / 2][i % 2];
        multiply_add(sums[down][i / 2][i % 2 * 2], rows[down], pair.x, pair.y);
        multiply_add(sums[down][i / 2][i % 2 * 2 + 1], rows[down], pair.z, pair.w);
      }
  }
#endif
};

// Sums 16 numbers over the eight lanes that hold the same channels, halving them at each
// exchange. Lane l ends with numbers 2 (l / 4) and the next.
template <int Count = 8>
__device__ __forceinline__ void sum_over_pixels(float (&values)[16]) {
  const bool upper = threadIdx.x & (2 * Count);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const float given = upper ? values[i] : values[i + Count];
    values[i] = (upper ? values[i + Count] : values[i]) + __shfl_xor_sync(~0u, given, 2 * Count);
  }
  if constexpr (Count > 2) sum_over_pixels<Count / 2>(values);
}

// What a block does between two barriers: some inputs of one group, on one tile.
struct Stage {
  int job, group, first_channel;
  Corner corner;

  // An output stride makes each group a job of its own. Else a job adds up all the groups.
  __device__ __forceinline__ void start(const Tiling& tiling, int new_job) {
    const bool apart = tiling.out.step == 2;
    job = new_job, group = apart ? job % 4 : 0, first_channel = 0;
    corner = corner_of(tiling, apart ? job / 4 : job);
  }

  __device__ __forceinline__ void advance(const Tiling& tiling, int channels) {
    if ((first_channel += channels) < tiling.in.channels) return;
    first_channel = 0;
    if (tiling.out.step == 2 || ++group == tiling.groups) start(tiling, job + gridDim.x);
  }
};

// moments, if not null, is [gridDim.x × WARP_ROWS][sum, sum of squares][out.channels].
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
conv(Stored* out, float* float_out, Stored* ring, float* moments, const Stored* x,
     const float* scale, const float* shift, float slope, const Stored* __restrict__ packed,
     const Stored* addend, const __grid_constant__ Tiling tiling, int log_lanes) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / WARP_COLUMNS;
  const int first_block = (blockIdx.y * WARP_COLUMNS + warp % WARP_COLUMNS) * BLOCKS;
  const int jobs = tiling.tiles * tiling.out.step * tiling.out.step;
  const int depth = (tiling.in.channels + 15) / 16;
  const Index block_stride = tiling.taps * depth * 512;
  const Patch<THREADS> patch{log_lanes, tiling.in.halo};
  const int pitch = patch.pitch(), row_pitch = patch.columns() * pitch;
  Stored* const shared = (Stored*)dynamic_shared();

  auto fetch = [&](const Stage& stage, int buffer) {
    const Group& group = tiling.group[stage.group];
    return patch.fetch(shared + buffer * patch.size(), x, tiling.in, stage.corner, group.in_row,
                       group.in_column, stage.first_channel);
  };

  Sums sums = {};
  float totals[BLOCKS][2] = {};
  Stage next;
  next.start(tiling, blockIdx.x);
  u32 inside_bits = fetch(next, 0);

  for (int buffer = 0; next.job < jobs; buffer ^= 1) {
    const Stage stage = next;
    const Group& group = tiling.group[stage.group];
    Stored* const tile = shared + buffer * patch.size();
    if (scale || shift || slope != 1.0f) {
      const Map map(scale, shift, slope, stage.first_channel + patch.own_channel(), tiling.inputs);
      wait_for_copies();
      patch.apply(tile, inside_bits, map);
    }
    wait_for_copies();
    __syncthreads();  // the tile is whole, and no warp still reads the other buffer

    // Two slices take turns, so that each one's weights arrive while the other multiplies.
    const int slices = min(patch.channels() / 16, depth - stage.first_channel / 16);
    const Stored* const weights = packed + first_block * block_stride + stage.first_channel * 32;
    const Stored* const pixels = tile + warp_row * ROWS * row_pitch;
    int tap = group.first_tap, slice = 0;
    auto load = [&](Slice& into) {
      into.load(weights + (tap * depth + slice) * 512, block_stride);
      const int offset = tiling.tap_pixel[tap] * pitch + slice * 16;
      if (++slice == slices) slice = 0, ++tap;
      return offset;
    };
    Slice even, odd;
    int left = group.taps * slices, even_offset = left ? load(even) : 0, odd_offset = 0;

    next.advance(tiling, patch.channels());
    if (next.job < jobs) inside_bits = fetch(next, buffer ^ 1);

    for (; left > 0; left -= 2) {
      if (left > 1) odd_offset = load(odd);
      even.multiply(sums, pixels + even_offset, pitch, row_pitch);
      if (left > 2) even_offset = load(even);
      if (left > 1) odd.multiply(sums, pixels + odd_offset, pitch, row_pitch);
    }
    if (next.job == stage.job) continue;

    const Image& image = tiling.out;
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) {
      const int channel = (first_block + block) * 32 + lane % 4 * 8;
      float powers[16] = {};
#pragma unroll
      for (int i = 0; i < 2 * ROWS; ++i) {
        const int down = i / 2, half = i % 2;
        const int row = (stage.corner.row + warp_row * ROWS + down) * image.step + group.out_row;
        const int column = (stage.corner.column + lane / 4 + half * 8) * image.step + group.out_column;
        Eight values;
#pragma unroll
        for (int c = 0; c < 8; ++c) {
          float& sum = sums[down][block][c / 2][half * 2 + c % 2];
          values.at[c] = sum, sum = 0.0f;
        }
        if (channel >= image.channels) continue;
        if ((unsigned)row < (unsigned)image.height && (unsigned)column < (unsigned)image.width) {
          const Index pixel = ((Index)stage.corner.image * image.height + row) * image.width + column;
          const Index offset = pixel * image.channels + channel;
          if (addend) add_to(values, load_eight(addend + offset));
          if (float_out) store_eight(float_out + offset, values);
          else store_eight(out + offset, values);
#pragma unroll
          for (int c = 0; c < 8; ++c)
            powers[c] += values.at[c], powers[8 + c] += values.at[c] * values.at[c];
        } else if (ring && min(row, column) >= -1 && row <= image.height && column <= image.width) {
          store_eight(ring + ring_offset(image, stage.corner.image, row, column) + channel, values);
        }
      }
      if (moments) {
        sum_over_pixels(powers);
        totals[block][0] += powers[0], totals[block][1] += powers[1];
      }
    }
  }

  if (!moments) return;
  float* const own = moments + ((blockIdx.x * WARP_ROWS + warp_row) * 2 + lane / 16) * tiling.out.channels;
#pragma unroll
  for (int block = 0; block < BLOCKS; ++block) {
    const int channel = (first_block + block) * 32 + lane % 4 * 8 + lane / 4 % 4 * 2;
    if (channel < tiling.out.channels)
      own[channel] = totals[block][0], own[channel + 1] = totals[block][1];
  }
}

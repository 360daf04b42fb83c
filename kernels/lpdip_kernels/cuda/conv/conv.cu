// Convolution as an implicit GEMM on the tensor cores: pixels × (taps, inputs) × outputs.
// With the adjoint stencil and transposed weights, the same kernel gives the input's gradient.
//
// A block takes WIDTH outputs, and each of its teams eight rows of a tile, as two squares. Some
// inputs of the tile are fetched and normalised once, while the last are being multiplied, and
// then serve every tap from shared memory.
#include "products.cuh"
#include "tiles.cuh"

// Columns are dealt out so that a thread ends with eight neighbouring channels of every 32,
// which it stores as one vector.
__device__ __forceinline__ int channel_of(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column / 8 % 4 * 2 + column % 2;
}

// packed is [part of the outputs][part of the inputs][tap][lane][WIDTH][8 inputs], as shared
// memory will hold it.
extern "C" __global__ void pack_weights(Stored* packed, const float* weights,
                                        const __grid_constant__ Tiling tiling, int input_stride,
                                        int output_stride, int lanes, int input_parts, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const int slab = index / WIDTH / lanes, tap = slab % tiling.taps, part = slab / tiling.taps;
  const int first_input = (part % input_parts * lanes + index / WIDTH % lanes) * 8;
  const int output = part / input_parts * WIDTH + channel_of(index % WIDTH);
  Eight sums = {};
  for (int weight = 0; tiling.tap_weights[tap] >> weight; ++weight) {
    if (!(tiling.tap_weights[tap] >> weight & 1) || output >= tiling.outputs) continue;
    const float* column =
        weights + (Index)weight * tiling.inputs * tiling.outputs + output * output_stride;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      if (first_input + i < tiling.inputs) sums.at[i] += column[(first_input + i) * input_stride];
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
  const int top = image.above, bottom = image.below, left = image.left, right = image.right;
  const bool in_row = place < 2 * width, second = place % 2;
  const int row = in_row ? (second ? bottom : top) : place / 2 - width;
  const int column = in_row ? place / 2 : (second ? right : left);
  if (in_row ? second && top == bottom : row == top || row == bottom || (second && left == right))
    return;  // another thread has this pixel
  Stored* target =
      out + (((Index)batch * height + row) * width + column) * image.channels + channel;
  Eight sum = load_eight(target);
  for (int from = 1; from < 9; ++from) {
    const int down = from / 3 == 0 ? row : from / 3 == 1 ? -1 : height;
    const int across = from % 3 == 0 ? column : from % 3 == 1 ? -1 : width;
    if (image.row_at(down) == row && image.column_at(across) == column)
      add_to(sum, load_eight(ring + ring_offset(image, batch, down, across) + channel));
  }
  store_eight(target, sum);
}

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

typedef Products<2, WIDTH, false> Sums;
constexpr int BLOCKS = WIDTH / 32;
constexpr int MOST_SLICES = 4;  // of 16 inputs, in a stage

// Where the results go, and the running sums of them and of their squares.
struct Writer {
  Stored *out, *ring;
  float* float_out;
  const Stored* addend;
  bool has_moments;
  float totals[BLOCKS][2];

  // Each thread has two rows of both squares. `sums` is left zero.
  __device__ __forceinline__ void write(Sums& sums, const Image& image, const Corner& corner,
                                        const Group& group) {
    const int lane = threadIdx.x % 32, first_channel = blockIdx.y * WIDTH + lane % 4 * 8;
    auto has = [&](int block) { return first_channel + 32 * block < image.channels; };
    bool inside[4];
    Index offsets[4];  // within the ring if not inside, and -1 if not there either
#pragma unroll
    for (int pixel = 0; pixel < 4; ++pixel) {
      const int row = (corner.row + threadIdx.x / 32 * 2 + pixel % 2) * image.step + group.out_row;
      const int column = (corner.column + pixel / 2 * 8 + lane / 4) * image.step + group.out_column;
      inside[pixel] = (u32)row < (u32)image.height && (u32)column < (u32)image.width;
      offsets[pixel] = -1;
      if (inside[pixel])
        offsets[pixel] = image.start(corner.image) +
                         (Index)(row * image.width + column) * image.channels + first_channel;
      else if (ring && min(row, column) >= -1 && row <= image.height && column <= image.width)
        offsets[pixel] = ring_offset(image, corner.image, row, column) + first_channel;
    }

    // The addend is loaded a block ahead, since no load can pass a store that it might alias.
    Packed addends[4];
    auto load_addends = [&](int block) {
#pragma unroll
      for (int pixel = 0; pixel < 4; ++pixel)
        addends[pixel] = addend && inside[pixel] && block < BLOCKS && has(block)
                             ? load_packed(addend + offsets[pixel] + block * 32)
                             : Packed{};
    };
    load_addends(0);
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block) {
      Eight values[4];
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        const int pixel = i / 8, c = i % 8;
        values[pixel].at[c] = sums.at[pixel / 2][block * 16 + c / 2 * 4 + pixel % 2 * 2 + c % 2];
      }
      if (addend) {
#pragma unroll
        for (int pixel = 0; pixel < 4; ++pixel) add_to(values[pixel], unpack(addends[pixel]));
        load_addends(block + 1);
      }
#pragma unroll
      for (int pixel = 0; pixel < 4; ++pixel) {
        if (offsets[pixel] < 0 || !has(block)) continue;
        if (WIDTH == 32 && float_out) store_eight(float_out + offsets[pixel], values[pixel]);
        else store_eight((inside[pixel] ? out : ring) + offsets[pixel] + block * 32, values[pixel]);
      }
      if (!has_moments) continue;
      float powers[16] = {};
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        const float value = inside[i / 8] ? values[i / 8].at[i % 8] : 0.0f;
        powers[i % 8] += value, powers[8 + i % 8] += value * value;
      }
      sum_over_pixels(powers);
      totals[block][0] += powers[0], totals[block][1] += powers[1];
    }
    sums = {};
  }

  // Writes the block's row of [gridDim.x][sum, sum of squares][channels].
  __device__ __forceinline__ void write_moments(float* moments, int channels) const {
    float* const shares = (float*)dynamic_shared();
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 2 * BLOCKS; ++i)
      shares[threadIdx.x / 16 * WIDTH + i / 2 * 32 + lane % 4 * 8 + lane / 4 % 4 * 2 + i % 2] =
          totals[i / 2][i % 2];
    __syncthreads();
    for (int i = threadIdx.x; i < 2 * WIDTH; i += blockDim.x) {
      const int channel = blockIdx.y * WIDTH + i % WIDTH;
      float total = 0.0f;
      for (int warp = 0; warp < blockDim.x / 32; ++warp) total += shares[warp * 2 * WIDTH + i];
      if (channel < channels) moments[(blockIdx.x * 2 + i / WIDTH) * channels + channel] = total;
    }
  }
};

// What a block does between two barriers: one part of the inputs, for one group, on one tile.
struct Stage {
  int job, group, part;
  Corner corner;

  // An output stride makes each group a job of its own. Else a job adds up all the groups.
  __device__ __forceinline__ void start(const Tiling& tiling, int new_job) {
    const bool apart = tiling.out.step == 2;
    job = new_job, group = apart ? job & 3 : 0, part = 0;
    corner = corner_of(tiling, apart ? job >> 2 : job);
  }

  __device__ __forceinline__ void advance(const Tiling& tiling, int parts) {
    if (++part < parts) return;
    part = 0;
    if (tiling.out.step == 2 || ++group == tiling.groups) start(tiling, job + gridDim.x);
  }
};

// Shared memory holds two patches, then two stages' weights. If a block's jobs all need the same
// one or two stages' weights (`kept_stages`), they are fetched once.
extern "C" __global__ void __launch_bounds__(RESIDENT_TEAMS * TEAM, 1)
conv(Stored* out, float* float_out, Stored* ring, float* moments, const Stored* x,
     const float* scale, const float* shift, float slope, const Stored* packed,
     const Stored* addend, const __grid_constant__ Tiling tiling,
     const __grid_constant__ Patch patch, int parts, int stage_size, int kept_stages) {
  const int jobs = tiling.tiles * tiling.out.step * tiling.out.step;
  const int tap_size = patch.channels() * WIDTH, team = own_team();
  const bool is_mapped = scale || shift || slope != 1.0f;
  Stored* const shared = (Stored*)dynamic_shared();
  auto inputs_of = [&](int count) { return shared + (count & 1) * patch.size(); };
  auto weights_of = [&](int count) {
    return shared + 2 * patch.size() + (kept_stages == 1 ? 0 : (count & 1) * stage_size);
  };

  Sums sums = {};
  Writer writer = {out, ring, float_out, addend, moments != nullptr, {}};
  Stage stage = {-1}, next;
  next.start(tiling, blockIdx.x);

  // Round `count` multiplies `stage`, which the last round prepared, and prepares `next`.
  for (int count = 0; stage.job < jobs; ++count) {
    u32 present_bits = 0;
    if (next.job < jobs) {
      const Group& group = tiling.group[next.group];
      present_bits = patch.fetch(inputs_of(count), x, tiling.in, next.corner, group.in_row,
                                 group.in_column, next.part * patch.channels());
      if (!kept_stages || count < kept_stages) {
        const Index first_tap =
            (Index)(blockIdx.y * parts + next.part) * tiling.taps + group.first_tap;
        const Stored* source = packed + first_tap * tap_size + threadIdx.x * 8;
        Stored* target = weights_of(count) + threadIdx.x * 8;
        const int stride = blockDim.x * 8;
#pragma unroll 1
        for (int left = group.taps * tap_size - threadIdx.x * 8; left > 0; left -= 3 * stride) {
#pragma unroll
          for (int i = 0; i < 3; ++i, source += stride, target += stride)
            if (left > i * stride) copy_eight(target, source, true);
        }
      }
    }

    const Group& group = tiling.group[stage.group];
    const int channels_left = tiling.in.channels - stage.part * patch.channels();
    const int slices = (min(channels_left, patch.channels()) + 15) / 16;
    const Matrix pixels = {inputs_of(count - 1) + team * 64 * patch.columns, patch.columns,
                           patch.plane / 8};
    const Matrix weights = {weights_of(count - 1), 8, WIDTH};
#pragma unroll 1
    for (int tap = 0, taps = count ? group.taps : 0; tap < taps; ++tap) {
      const int pixel = tiling.tap_pixel[group.first_tap + tap];
#pragma unroll
      for (int slice = 0; slice < MOST_SLICES; ++slice)
        if (slice == 0 || slice < slices)
          sums.add(pixels, pixel + slice * (patch.plane / 4), {0, 8}, weights,
                   tap * (tap_size / 8) + slice * 2 * WIDTH);
    }
    sums.commit();

    // The results are stored while the next tile arrives.
    if (count && next.job != stage.job) {
      sums.wait();
      writer.write(sums, tiling.out, stage.corner, group);
    }
    if (is_mapped && present_bits) {
      const int first = next.part * patch.channels() + 8 * patch.own_lane();
      const Map map(scale, shift, slope, first, tiling.inputs);
      wait_for_copies();
      patch.apply(inputs_of(count), present_bits, map);
    }
    wait_for_copies();
    sums.publish();
    sums.wait();
    __syncthreads();  // the next stage is whole, and this one's buffers are free
    stage = next;
    next.advance(tiling, parts);
  }
  if (moments) writer.write_moments(moments, tiling.out.channels);
}

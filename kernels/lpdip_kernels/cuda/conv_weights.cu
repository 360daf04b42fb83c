// The gradient in a convolution's weights as an implicit GEMM: (taps, inputs) × pixels × outputs.
//
// A block takes some inputs and outputs of one group, and every gridDim.x-th tile. A warp holds
// SLOTS products of 16 inputs of one tap with 32 outputs. Warps that are left over split the
// tile's rows. A second kernel adds up the blocks in a fixed order.
#include "tiles.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32;

struct Split {
  int log_input_lanes, log_output_lanes;  // a block takes 8 << these channels
  int input_parts, output_parts;
  int slot_warps, output_warps, row_warps;  // their product is WARPS
};

typedef float Sums[SLOTS][4][4];

// Adds the products over one row of a tile.
__device__ __forceinline__ void multiply(Sums& sums, const Stored* x, const int (&offsets)[SLOTS],
                                         int x_pitch, const Stored* gradient, int pitch) {
  const int lane = threadIdx.x % 32;
#if FLOAT32
#pragma unroll 1
  for (int pixel = 0; pixel < TILE_COLUMNS; ++pixel)
#pragma unroll
    for (int i = 0; i < SLOTS * 16; ++i) {
      const int slot = i / 16, product = i / 4 % 4, part = i % 4;
      sums[slot][product][part] += x[pixel * x_pitch + offsets[slot] + lane / 4 + part / 2 * 8] *
                                   gradient[pixel * pitch + product * 8 + lane % 4 * 2 + part % 2];
    }
#else
  u32 outputs[2][4], inputs[2][4];
  x += (lane / 16 * 8 + lane % 8) * x_pitch + lane / 8 % 2 * 8;
  load_matrices<true>(outputs[0], gradient + lane % 16 * pitch + lane / 16 * 8);
  load_matrices<true>(outputs[1], gradient + lane % 16 * pitch + lane / 16 * 8 + 16);
  load_matrices<true>(inputs[0], x + offsets[0]);
#pragma unroll
  for (int slot = 0; slot < SLOTS; ++slot) {
    if (slot + 1 < SLOTS) load_matrices<true>(inputs[(slot + 1) % 2], x + offsets[(slot + 1) % SLOTS]);
#pragma unroll
    for (int product = 0; product < 4; ++product)
      multiply_add(sums[slot][product], inputs[slot % 2], outputs[product / 2][product % 2 * 2],
                   outputs[product / 2][product % 2 * 2 + 1]);
  }
#endif
}

// partial is [gridDim.x][tap][inputs][outputs].
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
weight_gradient(float* partial, const Stored* x, const float* scale, const float* shift, float slope,
                const Stored* gradient, const __grid_constant__ Tiling tiling,
                const __grid_constant__ Split split) {
  const Patch<THREADS> x_patch{split.log_input_lanes, tiling.in.halo};
  const Patch<THREADS> patch{split.log_output_lanes, 0};
  const int first_output = blockIdx.y % split.output_parts * patch.channels();
  const int first_input = blockIdx.y / split.output_parts % split.input_parts * x_patch.channels();
  const Group& group = tiling.group[blockIdx.y / split.output_parts / split.input_parts];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int team = split.slot_warps * split.output_warps;  // the warps that take the same rows
  const int slices = x_patch.channels() / 16, buffer_size = x_patch.size() + patch.size();
  Stored* const shared = (Stored*)dynamic_shared();

  int offsets[SLOTS];
#pragma unroll
  for (int slot = 0; slot < SLOTS; ++slot) {
    const int index = warp % split.slot_warps * SLOTS + slot;
    const int tap = group.first_tap + min(index / slices, group.taps - 1);  // spare slots repeat
    offsets[slot] = tiling.tap_pixel[tap] * x_patch.pitch() + index % slices * 16;
  }

  auto fetch = [&](int tile, int buffer) {
    const Corner corner = corner_of(tiling, tile);
    Stored* const target = shared + buffer * buffer_size;
    patch.fetch(target + x_patch.size(), gradient, tiling.out, corner, group.out_row,
                group.out_column, first_output);
    return x_patch.fetch(target, x, tiling.in, corner, group.in_row, group.in_column, first_input);
  };

  Sums sums = {};
  const Map map(scale, shift, slope, first_input + x_patch.own_channel(), tiling.inputs);
  u32 inside_bits = fetch(blockIdx.x, 0);
  for (int tile = blockIdx.x, buffer = 0; tile < tiling.tiles; tile += gridDim.x, buffer ^= 1) {
    Stored* const inputs = shared + buffer * buffer_size;
    const Stored* const outputs = inputs + x_patch.size() + warp % team / split.slot_warps * 32;
    wait_for_copies();
    if (scale || shift || slope != 1.0f) x_patch.apply(inputs, inside_bits, map);
    __syncthreads();  // the tiles are whole, and no warp still reads the other buffer
    if (tile + gridDim.x < tiling.tiles) inside_bits = fetch(tile + gridDim.x, buffer ^ 1);
    for (int row = warp / team; row < TILE_ROWS; row += split.row_warps)
      multiply(sums, inputs + row * x_patch.columns() * x_patch.pitch(), offsets, x_patch.pitch(),
               outputs + row * TILE_COLUMNS * patch.pitch(), patch.pitch());
  }

  // Through shared memory, a slot at a time, to add the teams and write whole rows.
  constexpr int PITCH = 40;
  float* const staged = (float*)shared;
  float* const own = partial + (Index)blockIdx.x * tiling.taps * tiling.inputs * tiling.outputs;
#pragma unroll
  for (int slot = 0; slot < SLOTS; ++slot) {
    __syncthreads();  // what was there has been read
#pragma unroll
    for (int i = 0; i < 16; ++i)
      staged[(warp * 16 + lane / 4 + i / 2 % 2 * 8) * PITCH + i / 4 * 8 + lane % 4 * 2 + i % 2] =
          sums[slot][i / 4][i % 4];
    __syncthreads();
    const int member = warp % team, index = member % split.slot_warps * SLOTS + slot;
    const int tap = index / slices, output = first_output + member / split.slot_warps * 32 + lane;
    for (int row = warp / team; row < 16; row += split.row_warps) {
      const int input = first_input + index % slices * 16 + row;
      float sum = 0.0f;
      for (int other = member; other < WARPS; other += team)
        sum += staged[(other * 16 + row) * PITCH + lane];
      if (tap < group.taps && input < tiling.inputs && output < tiling.outputs)
        own[((Index)(group.first_tap + tap) * tiling.inputs + input) * tiling.outputs + output] = sum;
    }
  }
}

// Each weight gets the sum over blocks, and over the taps that it is part of.
extern "C" __global__ void __launch_bounds__(THREADS)
gather_weight_gradient(float* out, const float* partial, const __grid_constant__ Tiling tiling,
                       int blocks) {
  float* const shares = (float*)dynamic_shared();
  const int size = tiling.inputs * tiling.outputs, weight = blockIdx.y;
  const int element = blockIdx.x * 32 + threadIdx.x % 32;
  float sum = 0.0f;
  for (int tap = 0; tap < tiling.taps; ++tap)
    if (element < size && tiling.tap_weights[tap] >> weight & 1)
#pragma unroll 4
      for (int block = threadIdx.x / 32; block < blocks; block += WARPS)
        sum += partial[((Index)block * tiling.taps + tap) * size + element];
  shares[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= 32 || element >= size) return;
  for (int warp = 1; warp < WARPS; ++warp) sum += shares[warp * 32 + threadIdx.x];
  out[(Index)weight * size + element] = sum;
}

// The gradient in a convolution's weights as an implicit GEMM: (taps, inputs) × pixels × outputs.
//
// A block takes some inputs and WIDTH outputs of one group, and every gridDim.x-th tile. Each of
// its teams holds SLOTS products, each of 64 inputs of one tap. A second kernel adds up the
// blocks, in a fixed order.
#include "products.cuh"
#include "tiles.cuh"

// partial is [gridDim.x][tap][inputs][stored outputs].
// Shared memory holds two patches of x, then two of
// the gradient. A patch of under 64 inputs gives products with rows of junk, which are dropped.
extern "C" __global__ void __launch_bounds__(RESIDENT_TEAMS * TEAM, 1)
weight_gradient(float* partial, const Stored* x, const float* scale, const float* shift,
                float slope, const Stored* gradient, const __grid_constant__ Tiling tiling,
                const __grid_constant__ Patch x_patch, const __grid_constant__ Patch patch,
                int input_parts, int output_parts) {
  const int first_output = blockIdx.y % output_parts * WIDTH;
  const int first_input = blockIdx.y / output_parts % input_parts * x_patch.channels();
  const Group& group = tiling.group[blockIdx.y / output_parts / input_parts];
  const int slabs = (x_patch.channels() + 63) / 64, first_slot = own_team() * SLOTS;
  // Only Hopper's warps must multiply together. The others can skip the junk.
  const bool has_work =
      first_slot < group.taps * slabs &&
      (Products<SLOTS, WIDTH, true>::AS_A_TEAM || threadIdx.x % TEAM / 2 < x_patch.channels());
  Stored* const shared = (Stored*)dynamic_shared();
  auto inputs_of = [&](int count) { return shared + (count & 1) * x_patch.size(); };
  auto outputs_of = [&](int count) {
    return shared + 2 * x_patch.size() + (count & 1) * patch.size();
  };

  int offsets[SLOTS];
#pragma unroll
  for (int i = 0; i < SLOTS; ++i) {
    const int tap =
        group.first_tap + min((first_slot + i) / slabs, group.taps - 1);  // spares repeat
    offsets[i] = tiling.tap_pixel[tap] + (first_slot + i) % slabs * x_patch.plane;
  }

  // Round `count` multiplies the tile that the last round prepared, and prepares the next.
  Products<SLOTS, WIDTH, true> sums = {};
  for (int count = 0, tile = blockIdx.x; tile < tiling.tiles + gridDim.x;
       ++count, tile += gridDim.x) {
    u32 present_bits = 0;
    if (tile < tiling.tiles) {
      const Corner corner = corner_of(tiling, tile);
      present_bits = x_patch.fetch(inputs_of(count), x, tiling.in, corner, group.in_row,
                                   group.in_column, first_input);
      patch.fetch(outputs_of(count), gradient, tiling.out, corner, group.out_row, group.out_column,
                  first_output);
    }
    const Matrix inputs = {inputs_of(count - 1), x_patch.plane / 8, 8};
    const Matrix outputs = {outputs_of(count - 1), patch.plane / 8, 8};
#pragma unroll 1
    for (int row = 0, rows = count && has_work ? tiling.rows : 0; row < rows; ++row)
      sums.add(inputs, row * x_patch.columns, offsets, outputs, row * TILE_COLUMNS);
    sums.commit();
    if ((scale || shift || slope != 1.0f) && present_bits) {
      const Map map(scale, shift, slope, first_input + 8 * x_patch.own_lane(), tiling.inputs);
      wait_for_copies();
      x_patch.apply(inputs_of(count), present_bits, map);
    }
    wait_for_copies();
    sums.publish();
    sums.wait();
    __syncthreads();  // the next tile is whole, and this one's buffers are free
  }

  const int lane = threadIdx.x % 32, first_column = first_output + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < 2 * SLOTS; ++i) {
    const int slot = first_slot + i / 2, tap = slot / slabs;
    const int row = slot % slabs * 64 + threadIdx.x % TEAM / 32 * 16 + i % 2 * 8 + lane / 4;
    if (tap >= group.taps || row >= x_patch.channels() || first_input + row >= tiling.inputs)
      continue;
    const Index matrix = blockIdx.x * tiling.taps + group.first_tap + tap;
    float* const own = partial + (matrix * tiling.inputs + first_input + row) * tiling.out.channels;
#pragma unroll
    for (int core = 0; core < WIDTH / 8; ++core) {
      const float* const pair = &sums.at[i / 2][core * 4 + i % 2 * 2];
      if (first_column + core * 8 < tiling.out.channels)
        *(float2*)(own + first_column + core * 8) = make_float2(pair[0], pair[1]);
    }
  }
}

// Each weight gets the sum over blocks, and over the taps that it is part of. A thread takes
// eight outputs, and `sharers` threads split the blocks.
extern "C" __global__ void __launch_bounds__(256)
gather_weight_gradient(float* out, const float* partial, const __grid_constant__ Tiling tiling,
                       int blocks, int sharers) {
  float* const shares = (float*)dynamic_shared();
  const int span = blockDim.x / sharers, stored = tiling.out.channels,
            size = tiling.inputs * stored;
  const int element = (blockIdx.x * span + threadIdx.x % span) * 8, weight = blockIdx.y;
  Eight sums = {};
  for (int tap = 0; tap < tiling.taps; ++tap)
    if (element < size && tiling.tap_weights[tap] >> weight & 1)
#pragma unroll 4
      for (int block = threadIdx.x / span; block < blocks; block += sharers)
        add_to(sums, load_eight(partial + ((Index)block * tiling.taps + tap) * size + element));
  store_eight(shares + threadIdx.x * 8, sums);
  __syncthreads();
  for (int i = threadIdx.x; i < span * 8; i += blockDim.x) {
    const int place = blockIdx.x * span * 8 + i, input = place / stored, output = place % stored;
    float sum = 0.0f;
    for (int sharer = 0; sharer < sharers; ++sharer) sum += shares[sharer * span * 8 + i];
    if (input < tiling.inputs && output < tiling.outputs)
      out[((Index)weight * tiling.inputs + input) * tiling.outputs + output] = sum;
  }
}

// The tiles that convolutions work on. tiles.py describes the same layout from the host's side.
#pragma once
#include "activations.cuh"

constexpr int TILE_ROWS = 8, TILE_COLUMNS = 16;
enum Edge { ZERO, REFLECT, REPEAT };

struct Image {
  int height, width, channels;  // channels as stored
  int step;                     // pixels between two neighbours of a tile
  int edge, halo;               // a halo of 1 adds a pixel on each side of a tile
};

// A window that strides is up to four that do not, each on one parity of rows and of columns.
struct Group {
  int in_row, in_column, out_row, out_column;
  int first_tap, taps;
};

struct Tiling {
  Image in, out;
  int inputs, outputs;  // channels without padding
  int origin;           // the first tile starts here, on both axes
  int tiles_down, tiles_across, tiles;
  int groups, taps;
  Group group[4];
  int tap_pixel[16];    // where each tap reads, within the tile and its halo
  int tap_weights[16];  // a bit for each weight of the window that the tap sums
};

struct Corner {
  int image, row, column;
};

__device__ __forceinline__ Corner corner_of(const Tiling& tiling, int tile) {
  const int band = tile / tiling.tiles_across, image = band / tiling.tiles_down;
  return {image, tiling.origin + (band - image * tiling.tiles_down) * TILE_ROWS,
          tiling.origin + (tile - band * tiling.tiles_across) * TILE_COLUMNS};
}

// The pixel that is read at `position`, or -1 for a zero.
__device__ __forceinline__ int source_of(int position, int length, int edge) {
  if ((unsigned)position < (unsigned)length) return position;
  if (edge == ZERO || position < -1 || position > length) return -1;
  const int inward = edge == REFLECT && length > 1;
  return position < 0 ? inward : length - 1 - inward;
}

// A tile in shared memory: a row of `8 << log_lanes` channels for each pixel. Eight more pad
// a float16 row, so that eight neighbouring pixels fall in different banks.
template <int Threads>
struct Patch {
  int log_lanes, halo;

  __device__ __forceinline__ int channels() const { return 8 << log_lanes; }
  __device__ __forceinline__ int pitch() const { return channels() + (FLOAT32 ? 0 : 8); }
  __device__ __forceinline__ int columns() const { return TILE_COLUMNS + 2 * halo; }
  __device__ __forceinline__ int pixels() const { return (TILE_ROWS + 2 * halo) * columns(); }
  __device__ __forceinline__ int size() const { return pixels() * pitch(); }
  __device__ __forceinline__ int own_channel() const { return (threadIdx.x * 8) & (channels() - 1); }

  // Starts this thread's copies. The result has a bit for each that is not of zeros.
  __device__ __forceinline__ u32 fetch(Stored* shared, const Stored* values, const Image& image,
                                       Corner corner, int row_parity, int column_parity,
                                       int first_channel) const {
    const int channel = first_channel + own_channel(), stride = Threads >> log_lanes;
    const int top = (corner.row - halo) * image.step + row_parity;
    const int left = (corner.column - halo) * image.step + column_parity;
    const Stored* start = values + (Index)corner.image * image.height * image.width * image.channels;
    u32 inside_bits = 0, bit = 1;
    for (int pixel = threadIdx.x >> log_lanes; pixel < pixels(); pixel += stride, bit <<= 1) {
      const int down = halo ? (unsigned)pixel / (TILE_COLUMNS + 2) : (unsigned)pixel / TILE_COLUMNS;
      const int row = source_of(top + down * image.step, image.height, image.edge);
      const int column =
          source_of(left + (pixel - down * columns()) * image.step, image.width, image.edge);
      const bool inside = (row | column) >= 0 && channel < image.channels;
      const Index offset = (Index)(row * image.width + column) * image.channels + channel;
      Stored* target = shared + pixel * pitch() + own_channel();
      const Stored* source = inside ? start + offset : values;
      copy_async(target, source, inside);
      if (FLOAT32) copy_async(target + 4, source + 4, inside);
      if (inside) inside_bits |= bit;
    }
    return inside_bits;
  }

  // Applies `map` to what this thread fetched, once it has arrived. Zeros stay zeros.
  __device__ __forceinline__ void apply(Stored* shared, u32 inside_bits, const Map& map) const {
    Stored* at = shared + (threadIdx.x >> log_lanes) * pitch() + own_channel();
    for (; inside_bits; inside_bits >>= 1, at += (Threads >> log_lanes) * pitch())
      if (inside_bits & 1) store_eight(at, map(load_eight(at)));
  }
};

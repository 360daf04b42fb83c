// The tiles that convolutions work on. tiles.py describes the same layout from the host's side.
#pragma once
#include "activations.cuh"

constexpr int TILE_COLUMNS = 16;

struct Image {
  int height, width, channels;   // channels as stored
  int step;                      // pixels between two neighbours of a tile
  int above, below, left, right;  // the row or column that is read past each edge; -1 for zeros

  __device__ __forceinline__ int row_at(int row) const {
    const int first = above, last = below;  // as values, so that there is no branch
    return row < 0 ? first : row >= height ? last : row;
  }
  __device__ __forceinline__ int column_at(int column) const {
    const int first = left, last = right;
    return column < 0 ? first : column >= width ? last : column;
  }
  __device__ __forceinline__ Index start(int image) const {
    return (Index)image * (height * width) * channels;
  }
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
  int rows, tiles_down, tiles_across, tiles;
  int groups, taps;
  Group group[4];
  int tap_pixel[16];    // where each tap reads, within the tile and its halo
  int tap_weights[16];  // a bit for each weight of the window that the tap sums
};

struct Corner {
  int image, row, column;
};

__device__ __forceinline__ Corner corner_of(const Tiling& tiling, u32 tile) {
  const int band = tile / tiling.tiles_across, image = (u32)band / tiling.tiles_down;
  return {image, tiling.origin + (band - image * tiling.tiles_down) * tiling.rows,
          tiling.origin + ((int)tile - band * tiling.tiles_across) * TILE_COLUMNS};
}

// A tile in shared memory, as [lane][pixel][8 channels]: any eight pixels of a row are then a core
// of a Matrix, so that a tap is a mere offset. A thread keeps to one lane.
struct Patch {
  int log_lanes, halo;
  int columns, per_column;  // with the halo; and 2**16 / columns, rounded up
  int pixels, plane;        // a plane's elements are padded to spread lanes over the banks
  int stride;               // the pixels that the block takes in one pass

  __device__ __forceinline__ int channels() const { return 8 << log_lanes; }
  __device__ __forceinline__ int size() const { return plane << log_lanes; }
  __device__ __forceinline__ int own_lane() const { return threadIdx.x & ((1 << log_lanes) - 1); }
  __device__ __forceinline__ int own_pixel() const { return threadIdx.x >> log_lanes; }

  // Starts this thread's copies, at most 32. The result has a bit for each that is not of zeros.
  __device__ __forceinline__ u32 fetch(Stored* shared, const Stored* values, const Image& image,
                                       const Corner& corner, int row_parity, int column_parity,
                                       int first_channel) const {
    const int top = (corner.row - halo) * image.step + row_parity;
    const int left = (corner.column - halo) * image.step + column_parity;
    const int channel = first_channel + 8 * own_lane();
    const bool has_channel = channel < image.channels;
    values += image.start(corner.image) + (has_channel ? channel : 0);
    shared += own_lane() * plane;
    u32 present_bits = 0, bit = 1;
#pragma unroll 2
    for (int pixel = own_pixel(); pixel < pixels; pixel += stride, bit <<= 1) {
      const int down = pixel * per_column >> 16;
      const int row = image.row_at(top + down * image.step);
      const int column = image.column_at(left + (pixel - down * columns) * image.step);
      const bool present = has_channel & ((row | column) >= 0);
      const int source = present ? row * image.width + column : 0;
      copy_eight(shared + pixel * 8, values + (Index)source * image.channels, present);
      present_bits |= present ? bit : 0;
    }
    return present_bits;
  }

  // Applies `map` to what this thread fetched, once it has arrived. Zeros stay zeros.
  __device__ __forceinline__ void apply(Stored* shared, u32 present_bits, const Map& map) const {
    Stored* at = shared + own_lane() * plane + own_pixel() * 8;
    for (; present_bits; present_bits >>= 2, at += stride * 16) {
      Packed first, second;  // two at once hide each other's latency
      if (present_bits & 1) first = load_packed(at);
      if (present_bits & 2) second = load_packed(at + stride * 8);
      if (present_bits & 1) store_eight(at, map(unpack(first)));
      if (present_bits & 2) store_eight(at + stride * 8, map(unpack(second)));
    }
  }
};

// Stands in for the back end's file of this name.
#pragma once

typedef unsigned int u32;
typedef unsigned short half_bits;

inline char* dynamic_shared() { return machine::dynamic_shared(); }

inline u32 pack_halves(float first, float second) {
  return machine::narrow(first) | (u32)machine::narrow(second) << 16;
}

inline void unpack_halves(u32 pair, float& first, float& second) {
  first = machine::widen(pair);
  second = machine::widen(pair >> 16);
}

inline void copy_async(void* shared, const void* global, bool inside) {
  machine::copy_async(shared, global, inside);
}

inline void wait_for_copies() {
  machine::commit_copies();
  machine::await_copies(0);
}

template <bool Transposed> void load_matrices(u32 (&fragment)[4], const void* row) {
  machine::load_matrices(fragment, row, 4, Transposed);
}

inline void multiply_add(float (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  machine::multiply(sum, a, b0, b1);
}

// Stands in for the back end's file of this name.
#pragma once

typedef unsigned int u32;
typedef unsigned short half_bits;

inline char* dynamic_shared() { return machine::dynamic_shared(); }

inline u32 shared_address(const void* pointer) { return (char*)pointer - dynamic_shared(); }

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

#if __CUDA_ARCH__ == 900
#define HAS_WARPGROUPS 1

inline void publish_to_warpgroups() { machine::publish(); }
inline void warpgroup_begin() {}
inline void warpgroup_commit() { machine::commit_products(); }
inline void warpgroup_wait() { machine::await_products(); }
inline void pin(float&) {}

template <int Width, bool Transposed>
void warpgroup_multiply_add(float (&sums)[Width / 2], unsigned long long a, unsigned long long b) {
  machine::start_product(sums, Width, Transposed, a, b);
}
#endif

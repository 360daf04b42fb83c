// What a kernel's library and the emulated machine know of each other.
// No standard header is included: they would triple the time that each kernel takes to build.
#pragma once

struct uint3 { unsigned x, y, z; };

struct Span { char* begin; char* end; };

// These two are mirrored in launching.py.
struct Array { Span span; unsigned long item_bytes, writable; };

struct Launch {
  uint3 grid;
  unsigned threads, shared_bytes, backwards, array_count;
  const Array* arrays;  // disjoint
  void** arguments;
};

struct Library {
  void (*kernel)(void** arguments);
  Span constants, static_shared;
};

#pragma GCC visibility push(default)
namespace machine {
// Null, or what went wrong at the offset `where` of the library.
const char* run(const Launch& launch, const Library& library, unsigned long* where);

[[gnu::const]] unsigned thread();
[[gnu::const]] uint3 block();
[[gnu::const]] unsigned threads();
[[gnu::const]] uint3 grid();
[[gnu::const]] char* dynamic_shared();

void sync_block(int line);
void sync_warp(unsigned mask);
unsigned long shuffle(unsigned mask, unsigned long value, int source);
void atomic(void* address, unsigned bytes);

[[gnu::const]] float widen(unsigned short half);
[[gnu::const]] unsigned short narrow(float value);

void copy_async(void* shared, const void* global, bool present);
void commit_copies();
void await_copies(unsigned groups_left);
void load_matrices(unsigned* fragments, const void* row, int count, bool transposed);
void multiply(float* sums, const unsigned* a, unsigned b0, unsigned b1);

// Hopper's products, which read shared memory between their start and the wait for them.
void publish();
void start_product(float* sums, int width, bool transposed, unsigned long a, unsigned long b);
void commit_products();
void await_products();
}  // namespace machine
#pragma GCC visibility pop

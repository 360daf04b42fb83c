// A GPU that runs one block at a time, each thread as a fibre, and checks every access to memory.
//
// Kernels are built with GCC's sanitizers but linked to the hooks below in place of their
// libraries. A stray access is thus stopped before it happens, and a race is found whether or
// not it changes the result.
#include "machine.h"

#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "fibres.h"

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

#define CALLER __builtin_return_address(0)

namespace {

constexpr unsigned MOST_THREADS = 1024, WHOLE_WARP = ~0u;
constexpr size_t STACK_BYTES = (64 << 10) + 320;  // the odd size spreads stacks over the cache

struct Copy { char* to; char bytes[16]; unsigned group; };

struct Product { float* sums; unsigned width, transposed, synced; uint64_t a, b; };

struct Thread {
  Context context;
  std::vector<Copy> copies;
  std::vector<Product> products;
  unsigned groups, committed_products;
  unsigned published, published_by_barrier;  // its earlier writes are visible to products
  // What it brings to an instruction of the whole warp.
  void (*instruction)(Thread* lanes, unsigned mask);
  void* result;
  const void* operand;
  uint64_t value;
  int source;
};

struct Warp { unsigned ready, at_instruction, at_barrier, synced; };

// Who last used an element, and at which tick of a clock that every barrier advances.
struct Use { unsigned time, thread; };
struct History { Use write, read; };
constexpr unsigned IN_FLIGHT = 1 << 16, SEVERAL_WARPS = 1 << 15, SEVERAL_LANES = 1 << 14;

struct Region {
  char* begin;
  size_t bytes;
  unsigned shift;
  bool shared, writable;
  History* history;
};

alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
alignas(1024) char shared_memory[256 << 10];
Thread fibres[MOST_THREADS];
Warp warps[MOST_THREADS / 32];
Context host;

const Launch* launch;
const Library* library;
std::vector<Region> regions;
uint3 block_index;
unsigned current, warp_count, now, block_began, block_synced;
int barrier_line;
bool used_atomics;
char message[400];
const void* site;  // of the instruction that is being checked

[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void fail(const char* format, ...) {
  int length = snprintf(message, sizeof message, "block (%u, %u, %u), thread %u: ", block_index.x,
                        block_index.y, block_index.z, current);
  va_list values;
  va_start(values, format);
  vsnprintf(message + length, sizeof message - length, format, values);
  va_end(values);
  switch_context(&fibres[current].context, &host);
  abort();
}

// Scheduling. A warp runs as far as it can before the next one starts.

bool release_barrier() {
  bool any = false;
  for (unsigned w = 0; w < warp_count; ++w) {
    any |= (warps[w].ready = warps[w].at_barrier) != 0;
    warps[w].at_barrier = 0;
  }
  for (unsigned t = 0; t < launch->threads; ++t)
    fibres[t].published_by_barrier = fibres[t].published;
  block_synced = ++now;
  barrier_line = 0;
  return any;
}

int next_warp() {
  do {
    for (unsigned i = 0; i < warp_count; ++i)
      if (unsigned w = launch->backwards ? warp_count - 1 - i : i; warps[w].ready) return w;
  } while (release_barrier());
  return -1;
}

inline unsigned first_ready(unsigned warp) {
  unsigned ready = warps[warp].ready;
  return 32 * warp + (launch->backwards ? 31 - __builtin_clz(ready) : __builtin_ctz(ready));
}

inline void pause_thread() {
  unsigned paused = current;
  int warp = current / 32;
  if (!(warps[warp].ready &= ~(1u << current % 32))) {
    if (warps[warp].at_instruction)
      fail("only lanes %08x reached an instruction of their warp", warps[warp].at_instruction);
    if ((warp = next_warp()) < 0) return switch_context(&fibres[paused].context, &host);
  }
  current = first_ready(warp);
  if (current != paused) switch_context(&fibres[paused].context, &fibres[current].context);
}

void start_thread() {
  library->kernel(launch->arguments);
  pause_thread();
}

// The last lane to arrive runs `instruction` for all.
inline void with_warp(unsigned mask, void (*instruction)(Thread*, unsigned)) {
  Warp& warp = warps[current / 32];
  if (!(mask >> current % 32 & 1)) fail("a lane is missing from its own mask");
  fibres[current].instruction = instruction;
  if (((warp.at_instruction |= 1u << current % 32) & mask) != mask) return pause_thread();
  Thread* lanes = fibres + current / 32 * 32;
  for (int lane = 0; lane < 32; ++lane)
    if (mask >> lane & 1 && lanes[lane].instruction != instruction)
      fail("the lanes of a warp reached different instructions");
  instruction(lanes, mask);
  warp.at_instruction &= ~mask;
  warp.ready |= mask;
}

// Memory.

inline bool in_warp(Use use) {
  return !(use.thread & SEVERAL_WARPS) && use.thread % MOST_THREADS / 32 == current / 32;
}

inline bool races(Use use, bool shared) {
  if (use.time < block_began) return use.time && !shared && !used_atomics;
  if (use.thread == IN_FLIGHT) return true;
  if (use.time < block_synced || use.thread == current) return false;
  return !in_warp(use) || use.time >= warps[current / 32].synced;
}

[[noreturn, gnu::cold]] void report(Region& region, size_t element, Use use, bool writes,
                                    const char* verb) {
  char other[60] = "another thread";
  if (use.time < block_began) strcpy(other, "another block");
  else if (use.thread == IN_FLIGHT) strcpy(other, "a copy that nobody has waited for");
  else if (use.thread < MOST_THREADS) snprintf(other, sizeof other, "thread %u", use.thread);
  fail("race: %s byte %zu of %s, which %s %s with no barrier between", writes ? "writes" : "reads",
       element << region.shift, region.shared ? "shared memory" : "an array", other, verb);
}

inline void record(Region& region, size_t offset, size_t bytes, bool writes) {
  if (writes && !region.writable) fail("writes an array that its launch calls an input");
  if (!region.writable) return;
  for (size_t i = offset >> region.shift; i <= (offset + bytes - 1) >> region.shift; ++i) {
    auto& [write, read] = region.history[i];
    if (races(write, region.shared)) report(region, i, write, writes, "writes");
    if (writes) {
      if (races(read, region.shared)) report(region, i, read, writes, "reads");
      write = {now, current};
    } else if (!races(read, region.shared)) {
      read = {now, current};
    } else if (read.time >= block_began) {  // another block's read stays on record
      read = {now, current | (in_warp(read) ? SEVERAL_LANES : SEVERAL_WARPS)};
    }
  }
}

inline Region* find(const void* address, size_t bytes) {
  for (Region& region : regions)
    if (size_t offset = (char*)address - region.begin;
        offset < region.bytes && offset + bytes <= region.bytes)
      return &region;
  return nullptr;
}

[[noreturn, gnu::cold]] void stray(const void* address, size_t bytes, bool writes) {
  const char* verb = writes ? "writes" : "reads";
  const Region* nearest = nullptr;
  long least = 1 << 20;
  for (Region& region : regions) {
    long offset = (char*)address - region.begin;
    long distance = offset < 0 ? -offset : offset - (long)region.bytes;
    if (distance < least) least = distance, nearest = &region;
  }
  if (!nearest) fail("out of bounds: %s %zu bytes at %p", verb, bytes, address);
  fail("out of bounds: %s %zu bytes at offset %ld of %s of %zu bytes", verb, bytes,
       (char*)address - nearest->begin, nearest->shared ? "shared memory" : "an array",
       nearest->bytes);
}

[[gnu::noinline]] void check(const void* address, size_t bytes, bool writes, const void* caller) {
  site = caller;
  if (Region* region = find(address, bytes))
    record(*region, (char*)address - region->begin, bytes, writes);
  else if (writes || address < library->constants.begin || address >= library->constants.end)
    stray(address, bytes, writes);
}

// Whether one more read would leave the record as it is. Most reads of a GEMM's tile would.
inline bool is_known(Use read) {
  return read.time == now &&
         (read.thread & SEVERAL_WARPS || read.thread / 32 == (current | SEVERAL_LANES) / 32);
}

inline void access(const void* address, size_t bytes, bool writes, const void* caller) {
  if (size_t offset = (char*)address - shared_memory;
      !writes && bytes == 4 && offset < regions[0].bytes) {
    const History* halves = regions[0].history + offset / 2;
    if (is_known(halves[0].read) && is_known(halves[1].read)) return;
  }
  if (size_t((char*)address - stacks[current]) >= STACK_BYTES)
    check(address, bytes, writes, caller);
}

// An instruction that moves 16 aligned bytes of one kind of memory.
Region& access_row(const void* address, bool shared, bool writes) {
  Region* region = find(address, 16);
  if (!region) stray(address, 16, writes);
  if (region->shared != shared) fail("expected %s memory", shared ? "shared" : "global");
  if ((uintptr_t)address % 16) fail("misaligned: a row must start at a multiple of 16 bytes");
  record(*region, (char*)address - region->begin, 16, writes);
  return *region;
}

void mark_copy(Region& region, const char* row, unsigned thread) {
  for (int byte = 0; byte < 16; byte += 1 << region.shift)
    region.history[(row + byte - region.begin) >> region.shift].write = {now, thread};
}

void add_region(Array array, bool shared) {
  auto [span, item_bytes, writable] = array;
  size_t bytes = span.end - span.begin;
  auto* history = (History*)calloc(writable * bytes / item_bytes + 1, sizeof(History));
  unsigned shift = __builtin_ctz(item_bytes);
  regions.push_back({span.begin, bytes, shift, shared, writable != 0, history});
}

void run_block() {
  block_began = block_synced = ++now;
  barrier_line = used_atomics = 0;
  for (Region& region : regions)
    if (region.shared) memset(region.begin, 0xff, region.bytes);  // NaN in every float type
  memset(warps, 0, sizeof warps);
  for (unsigned t = 0; t < launch->threads; ++t) {
    fibres[t].copies.clear();
    fibres[t].products.clear();
    fibres[t].groups = fibres[t].committed_products = 0;
    fibres[t].published = fibres[t].published_by_barrier = 0;
    prepare_context(fibres[t].context, stacks[t], STACK_BYTES, start_thread);
    warps[t / 32].ready |= 1u << t % 32;
  }
  current = first_ready(next_warp());
  switch_context(&host, &fibres[current].context);
}

// Tensor cores, with the fragments as the PTX manual lays them out.

template <int COUNT, bool TRANSPOSED> void spread_matrices(Thread* lanes, unsigned) {
  for (int matrix = 0; matrix < COUNT; ++matrix) {
    uint16_t rows[8][8];
    for (int row = 0; row < 8; ++row) memcpy(rows[row], lanes[8 * matrix + row].operand, 16);
    for (int lane = 0; lane < 32; ++lane) {
      int i = lane / 4, j = lane % 4 * 2;
      ((unsigned*)lanes[lane].result)[matrix] = TRANSPOSED
          ? rows[j][i] | (unsigned)rows[j + 1][i] << 16
          : rows[i][j] | (unsigned)rows[i][j + 1] << 16;
    }
  }
}

void multiply_fragments(Thread* lanes, unsigned) {
  typedef float Row __attribute__((vector_size(32)));
  float a[16][16];
  Row b[16], product[16] = {};
  for (int lane = 0; lane < 32; ++lane) {
    Half left[8], right[4];
    memcpy(left, lanes[lane].operand, sizeof left);
    memcpy(right, &lanes[lane].value, sizeof right);
    int i = lane / 4, k = lane % 4 * 2;
#pragma GCC unroll 8
    for (int e = 0; e < 8; ++e) a[i + e / 2 % 2 * 8][k + e % 2 + e / 4 * 8] = left[e];
#pragma GCC unroll 4
    for (int e = 0; e < 4; ++e) b[k + e % 2 + e / 2 * 8][i] = right[e];
  }
  for (int i = 0; i < 16; ++i)
#pragma GCC unroll 16
    for (int k = 0; k < 16; ++k) product[i] += a[i][k] * b[k];
  for (int lane = 0; lane < 32; ++lane)
#pragma GCC unroll 4
    for (int e = 0; e < 4; ++e)
      ((float*)lanes[lane].result)[e] += product[lane / 4 + e / 2 * 8][lane % 4 * 2 + e % 2];
}

// An element of the matrix that a descriptor without swizzling points at. Kernels may multiply
// junk and drop the result, so what the hardware need not see is NaN and not a fault.
float element_of(uint64_t descriptor, const Product& product, int side, int depth) {
  size_t core = (descriptor & 0x3fff) + (descriptor >> 16 & 0x3fff) * (depth / 8) +
                (descriptor >> 32 & 0x3fff) * (side / 8);
  size_t i = 8 * core + (product.transposed ? depth % 8 * 8 + side % 8 : side % 8 * 8 + depth % 8);
  if (2 * i >= regions[0].bytes) stray(shared_memory + 2 * i, 2, false);
  Use write = regions[0].history[i].write;
  bool visible = write.thread != IN_FLIGHT && write.time < product.synced &&
                 write.time < fibres[write.thread].published_by_barrier;
  return visible ? (float)((Half*)shared_memory)[i] : __builtin_nanf("");
}

void finish_products(Thread* lanes, unsigned) {
  for (unsigned p = 0; p < lanes->committed_products; ++p) {
    const Product& product = lanes->products[p];
    float a[16][16], b[256][16];
    for (int depth = 0; depth < 16; ++depth) {
      for (int i = 0; i < 16; ++i)
        a[i][depth] = element_of(product.a, product, current / 32 % 4 * 16 + i, depth);
      for (unsigned j = 0; j < product.width; ++j)
        b[j][depth] = element_of(product.b, product, j, depth);
    }
    for (int lane = 0; lane < 32; ++lane) {
      if (lanes[lane].committed_products != lanes->committed_products ||
          lanes[lane].products[p].a != product.a || lanes[lane].products[p].b != product.b)
        fail("the lanes of a warp started different products");
      for (unsigned e = 0; e < product.width / 2; ++e) {
        const float* row = a[lane / 4 + e / 2 % 2 * 8];
        const float* column = b[e / 4 * 8 + lane % 4 * 2 + e % 2];
        float sum = 0;
#pragma GCC unroll 16
        for (int depth = 0; depth < 16; ++depth) sum += row[depth] * column[depth];
        lanes[lane].products[p].sums[e] += sum;
      }
    }
  }
}

}  // namespace

namespace machine {

const char* run(const Launch& wanted, const Library& loaded, unsigned long* where) {
  launch = &wanted, library = &loaded;
  warp_count = (launch->threads + 31) / 32;
  now = message[0] = 0;
  add_region({{shared_memory, shared_memory + launch->shared_bytes}, 2, true}, true);
  add_region({library->static_shared, 1, true}, true);
  for (unsigned i = 0; i < launch->array_count; ++i) add_region(launch->arrays[i], false);
  auto [width, height, depth] = launch->grid;
  size_t blocks = (size_t)width * height * depth;
  for (size_t i = 0; i < blocks && !message[0]; ++i) {
    size_t b = launch->backwards ? blocks - 1 - i : i;
    block_index = {unsigned(b % width), unsigned(b / width % height), unsigned(b / width / height)};
    run_block();
  }
  for (Region& region : regions) free(region.history);
  regions.clear();
  *where = (const char*)site - 1 - library->constants.begin;
  return message[0] ? message : nullptr;
}

unsigned thread() { return current; }
uint3 block() { return block_index; }
unsigned threads() { return launch->threads; }
uint3 grid() { return launch->grid; }
char* dynamic_shared() { return shared_memory; }

void sync_block(int line) {
  site = CALLER;
  if (barrier_line && barrier_line != line)
    fail("waits at another barrier than that of line %d", barrier_line);
  barrier_line = line;
  warps[current / 32].at_barrier |= 1u << current % 32;
  pause_thread();
}

void sync_warp(unsigned mask) {
  site = CALLER;
  with_warp(mask, [](Thread*, unsigned) { warps[current / 32].synced = ++now; });
}

unsigned long shuffle(unsigned mask, unsigned long value, int source) {
  site = CALLER;
  if (!(mask >> source & 1)) fail("shuffles from lane %d, which is not in the mask", source);
  Thread& self = fibres[current];
  self.value = value, self.source = source, self.result = &value;
  with_warp(mask, [](Thread* lanes, unsigned mask) {
    for (int lane = 0; lane < 32; ++lane)
      if (mask >> lane & 1) *(unsigned long*)lanes[lane].result = lanes[lanes[lane].source].value;
  });
  return value;
}

// Blocks that count arrivals may read each other's results, so their races go unchecked.
void atomic(void* address, unsigned bytes) {
  site = CALLER;
  if (!find(address, bytes)) stray(address, bytes, true);
  used_atomics = true;
}

float widen(unsigned short half) { return __builtin_bit_cast(Half, half); }
unsigned short narrow(float value) { return __builtin_bit_cast(unsigned short, (Half)value); }

// The bytes land at the latest moment that the hardware allows, and are claimed at the earliest.
void copy_async(void* shared, const void* global, bool present) {
  site = CALLER;
  Copy copy = {(char*)shared, {}, fibres[current].groups};
  if (present) access_row(global, false, false), memcpy(copy.bytes, global, 16);
  mark_copy(access_row(shared, true, true), copy.to, IN_FLIGHT);
  fibres[current].copies.push_back(copy);
}

void commit_copies() { ++fibres[current].groups; }

void await_copies(unsigned groups_left) {
  Thread& self = fibres[current];
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && copy->group + groups_left < self.groups; ++copy) {
    memcpy(copy->to, copy->bytes, 16);
    mark_copy(*find(copy->to, 16), copy->to, current);
  }
  self.copies.erase(self.copies.begin(), copy);
}

void load_matrices(unsigned* fragments, const void* row, int count, bool transposed) {
  site = CALLER;
  // sm_75 wants a valid address even of the lanes whose rows are not loaded.
  if (int(current % 32) < 8 * count) access_row(row, true, false);
  else if (!find(row, 16)) stray(row, 16, false);
  fibres[current].result = fragments, fibres[current].operand = row;
  static constexpr void (*instructions[][2])(Thread*, unsigned) = {
      {spread_matrices<1, false>, spread_matrices<1, true>},
      {spread_matrices<2, false>, spread_matrices<2, true>},
      {spread_matrices<4, false>, spread_matrices<4, true>}};
  with_warp(WHOLE_WARP, instructions[count / 2][transposed]);
}

void multiply(float* sums, const unsigned* a, unsigned b0, unsigned b1) {
  site = CALLER;
  Thread& self = fibres[current];
  self.result = sums, self.operand = a, self.value = b0 | (uint64_t)b1 << 32;
  with_warp(WHOLE_WARP, multiply_fragments);
}

void publish() { fibres[current].published = ++now; }

void start_product(float* sums, int width, bool transposed, unsigned long a, unsigned long b) {
  fibres[current].products.push_back({sums, (unsigned)width, transposed, block_synced, a, b});
}

void commit_products() { fibres[current].committed_products = fibres[current].products.size(); }

void await_products() {
  site = CALLER;
  with_warp(WHOLE_WARP, finish_products);
  Thread& self = fibres[current];
  self.products.erase(self.products.begin(), self.products.begin() + self.committed_products);
  self.committed_products = 0;
}

}  // namespace machine

#pragma GCC visibility push(default)
extern "C" {
#define HOOKS(N)                                                                        \
  void __tsan_read##N(void* address) { access(address, N, false, CALLER); }             \
  void __tsan_write##N(void* address) { access(address, N, true, CALLER); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* address, size_t bytes) { access(address, bytes, false, CALLER); }
void __tsan_write_range(void* address, size_t bytes) { access(address, bytes, true, CALLER); }
void __tsan_init() {}

// For kernels that Numba compiles.
unsigned emulated_threadIdx() { return current; }
unsigned emulated_blockIdx() { return block_index.x; }
unsigned emulated_blockDim() { return launch->threads; }
unsigned emulated_gridDim() { return launch->grid.x; }
void emulated_index(char* array, long index, long item_bytes, int writes) {
  char* address = array + index * item_bytes;
  Region* region = find(address, item_bytes);
  if (!region || region != find(array, item_bytes))
    fail("out of bounds: %s element %ld of an array", writes ? "writes" : "reads", index);
  record(*region, address - region->begin, item_bytes, writes);
}
const char* emulated_run(const Launch* launch, void (*kernel)(void**)) {
  unsigned long where;
  return machine::run(*launch, {kernel, {}, {}}, &where);
}

void __ubsan_handle_type_mismatch_v1_abort(void*, void* address) {
  site = CALLER;
  fail("misaligned: %p does not suit its type", address);
}
void __ubsan_handle_out_of_bounds_abort(void*, long index) {
  site = CALLER;
  fail("out of bounds: index %d of a C array", (int)index);
}
void __ubsan_handle_divrem_overflow_abort(void*, void*, void*) {
  site = CALLER;
  fail("divides an integer by zero");
}
}
#pragma GCC visibility pop

// The only hardware-specific code. Tests without a GPU replace this file.
#pragma once

typedef unsigned int u32;
typedef unsigned short half_bits;

__device__ __forceinline__ char* dynamic_shared() {
  extern __shared__ __align__(128) char dynamic_shared_bytes[];
  return dynamic_shared_bytes;
}

__device__ __forceinline__ u32 shared_address(const void* pointer) {
  return (u32)__cvta_generic_to_shared(pointer);
}

// Two float16s in a word, the first in its low half.
__device__ __forceinline__ u32 pack_halves(float first, float second) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair) : "f"(first), "f"(second));
#endif
  return pair;
}

__device__ __forceinline__ void unpack_halves(u32 pair, float& first, float& second) {
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(first), "=f"(second) : "r"(pair));
}

// Starts to copy 16 bytes to shared memory, or to write zeros there if `!inside`.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool inside) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(shared)), "l"(global), "r"(inside ? 16 : 0) : "memory");
#else
  *(uint4*)shared = inside ? *(const uint4*)global : make_uint4(0, 0, 0, 0);
#endif
}

// Waits for all of this thread's copies. Other threads see them after the next barrier.
__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Four 8×8 matrices of float16. Lane 8 m + i points at row i of matrix m.
template <bool Transposed>
__device__ __forceinline__ void load_matrices(u32 (&fragment)[4], const void* row) {
  if (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(shared_address(row)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(shared_address(row)) : "memory");
}

// sum (16×8) += a (16×16) b (16×8) on the tensor cores, in the fragments of mma.m16n8k16.
__device__ __forceinline__ void multiply_add(float (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// Hopper's four warps multiply together, straight from shared memory and asynchronously.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WARPGROUPS 1

// Lets the tensor cores see this thread's writes to shared memory, after the next barrier.
__device__ __forceinline__ void publish_to_warpgroups() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void warpgroup_begin() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void warpgroup_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void warpgroup_wait() {
#if __CUDACC_VER_MAJOR__ < 13
  warpgroup_commit();  // an empty group, without which CUDA 12.9's assembler crashes
#endif
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Keeps the compiler from moving a use of `sum` across the instructions above.
__device__ __forceinline__ void pin(float& sum) { asm volatile("" : "+f"(sum) :: "memory"); }

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_96 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_128 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA(width, inputs, flag, ...)                                                        \
  if constexpr (Width == width)                                                                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.f16.f16 {" NAMES_##width  \
                 "}, " inputs ", 1, 1, 1, " flag ", " flag ";"                                 \
                 : __VA_ARGS__ : "l"(a), "l"(b), "n"((int)Transposed))

// Starts sums (64 × Width) += a (64×16) b (16 × Width), for matrices given by their descriptors.
template <int Width, bool Transposed>
__device__ __forceinline__ void warpgroup_multiply_add(float (&sums)[Width / 2],
                                                       unsigned long long a, unsigned long long b) {
  WGMMA(32, "%16, %17", "%18", SUMS_16(0));
  WGMMA(64, "%32, %33", "%34", SUMS_16(0), SUMS_16(16));
  WGMMA(96, "%48, %49", "%50", SUMS_16(0), SUMS_16(16), SUMS_16(32));
  WGMMA(128, "%64, %65", "%66", SUMS_16(0), SUMS_16(16), SUMS_16(32), SUMS_16(48));
}
#endif

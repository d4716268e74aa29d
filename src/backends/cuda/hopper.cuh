#pragma once

// Named forms of the sm_90a instructions. A kernel that uses them keeps its body under
// `#if SLOOP_HOPPER_CODE`, and is launched only when Context::hopper is set.

#include "backends/cuda/instructions.cuh"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define SLOOP_HOPPER_CODE 1
#else
#define SLOOP_HOPPER_CODE 0
#endif

namespace sloop::cuda::hopper {

inline constexpr int kWarpgroupSize = 128;

#if SLOOP_HOPPER_CODE

// A barrier in shared memory. A phase ends once its arrivals and its expected bytes have come.
class Barrier {
 public:
  // One thread initialises, then calls publish_barriers(), and then the block synchronises.
  __device__ void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Arrives once this thread's earlier copy_async() calls have ended.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  // Waits for the end of the phase with this parity. A new barrier passes parity 1 at once.
  __device__ void wait(int parity) {
    uint32_t ended = 0;
    while (ended == 0) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          " selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(address()), "r"(parity)
          : "memory");
    }
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

// A place in a ring of stages, and the parity of the lap.
struct RingCursor {
  int stage = 0;
  int parity = 0;

  __device__ void advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Makes this thread's ordinary shared-memory accesses visible to wgmma and the copy engine.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Synchronises `threads` threads on hardware barrier `index`, 1..15.
__device__ __forceinline__ void sync_named(int index, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(index), "r"(threads) : "memory");
}

// Copies contiguous bytes, a multiple of 16, and counts them on `barrier`.
__device__ __forceinline__ void copy_bulk(uint32_t destination, const void* source, int bytes,
                                          const Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(destination),
      "l"(source), "r"(bytes), "r"(barrier.address())
      : "memory");
}

__device__ __forceinline__ void prefetch_map(const void* tensor_map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(tensor_map));
}

// Copies the box of a tensor map that starts at `corner`, innermost dimension first.
__device__ __forceinline__ void copy_box(uint32_t destination, const void* tensor_map, int3 corner,
                                         const Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(destination),
      "l"(tensor_map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(barrier.address())
      : "memory");
}

// The same, for bytes that are read once.
__device__ __forceinline__ void stream_box(uint32_t destination, const void* tensor_map,
                                           int3 corner, const Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(destination),
      "l"(tensor_map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(barrier.address()),
      "l"(streaming_policy())
      : "memory");
}

template <int Registers>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Describes a wgmma operand laid out by swizzled_offset() from a 1024-byte boundary. Add
// bytes / 16 to move it. `leading_bytes` matters only to an operand that is read transposed and is
// wider than 64 elements: it is the distance between its 64-element panels.
__device__ __forceinline__ uint64_t describe_tile(uint32_t address, int leading_bytes = 16) {
  constexpr uint64_t kBytesPerEightRows = 1024;
  constexpr uint64_t kSwizzle128 = 1;
  return ((address & 0x3ffff) >> 4) | (static_cast<uint64_t>(leading_bytes >> 4) << 16) |
         ((kBytesPerEightRows >> 4) << 32) | (kSwizzle128 << 62);
}

// Orders earlier register writes before the products that follow.
__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of these sums across a wait.
template <int Count>
__device__ __forceinline__ void pin_registers(float (&sums)[Count]) {
#pragma unroll
  for (float& sum : sums) {
    asm volatile("" : "+f"(sum)::"memory");
  }
}

// Keeps the compiler from moving the making of an operand in among the products.
template <int Count>
__device__ __forceinline__ void pin_registers(uint32_t (&pairs)[Count]) {
#pragma unroll
  for (uint32_t& pair : pairs) {
    asm volatile("" : "+r"(pair)::"memory");
  }
}

#endif  // SLOOP_HOPPER_CODE

}  // namespace sloop::cuda::hopper

#pragma once

// What the thread blocks of one cluster can do in each other's shared memory. A place in another
// block is named by the same place in this one, and that block's rank.

#include "backends/cuda/hopper.cuh"

#if SLOOP_HOPPER_CODE

namespace sloop::cuda::hopper {

// Every thread of the cluster calls it, before any reaches into another block. It orders nothing
// but published barriers, since a fence would wait for every load under way.
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                   : "memory");
}

__device__ __forceinline__ uint32_t address_in(int rank, uint32_t address) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// Stores a value in that block, and counts its bytes on that block's barrier.
__device__ __forceinline__ void send(int rank, float4* place, float4 value,
                                     const Barrier& barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address_in(rank, shared_address(place))),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w),
      "r"(address_in(rank, barrier.address()))
      : "memory");
}

__device__ __forceinline__ void arrive_in(int rank, const Barrier& barrier) {
  asm volatile(
      "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(rank, barrier.address()))
      : "memory");
}

// As copy_box(), to the same place in the first `Blocks` blocks. Each one's barrier counts it.
template <int Blocks>
__device__ __forceinline__ void copy_box_to_all(uint32_t destination, const void* tensor_map,
                                                int3 corner, const Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(destination),
      "l"(tensor_map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(barrier.address()),
      "h"(uint16_t{(1 << Blocks) - 1})
      : "memory");
}

}  // namespace sloop::cuda::hopper

#endif  // SLOOP_HOPPER_CODE

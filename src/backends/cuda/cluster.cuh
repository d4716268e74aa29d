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

}  // namespace sloop::cuda::hopper

#endif  // SLOOP_HOPPER_CODE

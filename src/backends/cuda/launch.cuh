#pragma once

// Programmatic dependent launch. From sm_90 on, a kernel starts while the one before it still
// runs, and fetches its weights in that time. Earlier cards run the same code one after another.

#include <type_traits>

#include "backends/cuda/context.h"

namespace sloop::cuda {

template <typename... Parameters>
void launch(const Context& context, void (*kernel)(Parameters...), const Launch& shape,
            std::type_identity_t<Parameters>... arguments) {
  void* addresses[] = {&arguments...};
  launch_kernel(context, reinterpret_cast<const void*>(kernel), shape, addresses);
}

// Lets the next kernel start once every block of this one has called this or ended.
__device__ __forceinline__ void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns once all earlier kernels have ended and their writes are visible.
//
// Before it, a kernel reads only what no running kernel writes: weights, the Batch, and its own
// layer's cache, which is also all that it may write. Some block of every kernel must call it, or
// the chain of waits would have a gap. Data that earlier kernels write must not be read through
// __ldg or a `const __restrict__` pointer, since the compiler may move such a load above the wait.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The prologue of a kernel with nothing to fetch early.
__device__ __forceinline__ void begin_kernel() {
  release_next_kernel();
  wait_for_earlier_kernels();
}

}  // namespace sloop::cuda

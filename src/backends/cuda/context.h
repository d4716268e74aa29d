#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "ops/backend.h"

namespace sloop::cuda {

// Throws an Error that names `action`, unless `status` is success.
void check(cudaError_t status, std::string_view action);

inline constexpr int kCounterCount = 1 << 16;

// What every op needs in order to launch its kernels.
struct Context {
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;  // The most that a block may ask for.
  int shared_bytes_per_multiprocessor = 0;
  bool hopper = false;            // Use the sm_90a kernels.
  bool dependent_launch = false;  // sm_90 and later.
  bool batch_invariant = true;
  // The model is a mixture. Its steps are chains of small kernels, which wait on latency more than
  // on memory.
  bool has_experts = false;
  mutable int last_grid_blocks = 0;  // Of the latest launch.
  KernelChoices choices;

  // Shared by all ops: it holds anything when an op begins.
  Buffer scratch;
  size_t scratch_bytes = 0;
  // For a matrix that is unpacked ahead of its product, whose input may lie in the scratch memory.
  Buffer unpacked;
  size_t unpacked_bytes = 0;
  // kCounterCount of them, for blocks to count their arrivals. Every op leaves them at zero.
  uint32_t* counters = nullptr;

  // The scratch memory, checked to hold `bytes`.
  [[nodiscard]] std::byte* take_scratch(size_t bytes) const;
};

// Device memory that holds zeros by the time later work on `stream` runs.
Buffer allocate(size_t bytes, cudaStream_t stream);

struct Launch {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  dim3 cluster;  // Hopper kernels only.
};

// Prefer launch() of launch.cuh, which checks the arguments' types.
void launch_kernel(const Context& context, const void* kernel, const Launch& shape,
                   void** arguments);

}  // namespace sloop::cuda

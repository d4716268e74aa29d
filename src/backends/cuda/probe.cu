#include "backends/cuda/probe.h"

#include <algorithm>
#include <chrono>

#include "backends/cuda/launch.cuh"

namespace sloop::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsPerThread = 8;
constexpr size_t kBytesPerBlock = kThreads * kLoadsPerThread * sizeof(uint4);

__global__ void read_kernel(uint4* data) {
  release_next_kernel();
  uint4* mine = data + blockIdx.x * (kBytesPerBlock / sizeof(uint4)) + threadIdx.x;
  uint32_t seen = 0;
#pragma unroll
  for (int load = 0; load < kLoadsPerThread; ++load) {
    const uint4 value = __ldcg(mine + load * kThreads);
    seen |= value.x | value.y | value.z | value.w;
  }
  // The buffer holds zeros, but the compiler cannot know that and so keeps the loads.
  if (seen != 0 || blockIdx.x == gridDim.x - 1) {
    wait_for_earlier_kernels();
    mine->x = seen;
  }
}

}  // namespace

bool has_kernel_image() {
  cudaFuncAttributes attributes{};
  const bool found = cudaFuncGetAttributes(&attributes, read_kernel) == cudaSuccess;
  cudaGetLastError();
  return found;
}

double measure_read_rate(const Context& context) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "asking for free memory");
  // Far more than any L2 cache.
  const size_t blocks = std::min(size_t{2} << 30, free_bytes / 2) / kBytesPerBlock;
  const Buffer buffer = allocate(blocks * kBytesPerBlock, context.stream);

  constexpr int kTrials = 4;
  constexpr int kPasses = 10;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    for (int pass = 0; pass < kPasses; ++pass) {
      launch(context, read_kernel, {.grid = static_cast<unsigned>(blocks), .block = kThreads},
             reinterpret_cast<uint4*>(buffer.get()));
    }
    check(cudaStreamSynchronize(context.stream), "measuring the read rate");
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(kPasses * blocks * kBytesPerBlock) / seconds.count());
  }
  return best;
}

}  // namespace sloop::cuda

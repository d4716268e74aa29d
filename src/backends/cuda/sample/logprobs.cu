#include "backends/cuda/instructions.cuh"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/sample/logprobs.h"

namespace sloop::cuda {
namespace {

constexpr int kBiasThreads = 256;
constexpr int kRowThreads = kWarpSize * kWarpSize;

__global__ void add_bias_kernel(AddBias op) {
  begin_kernel();
  const int index = static_cast<int>(blockIdx.x * kBiasThreads + threadIdx.x);
  if (index < op.count) {
    const BiasEntry entry = op.entries[index];
    op.logits.row<float>(entry.row)[entry.token] += entry.value;
  }
}

// An integer that sorts as logits rank: by value, and then the lower token first. It is never 0.
using Rank = unsigned long long;

__device__ Rank rank_of(float logit, int token) {
  // Adding 0 turns -0 into +0.
  const uint32_t bits = __float_as_uint(ranked_logit(logit) + 0.0F);
  const uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | (1U << 31);
  return (Rank{ordered} << 32) | ~static_cast<uint32_t>(token);
}

__device__ int token_of(Rank rank) {
  return static_cast<int>(~static_cast<uint32_t>(rank));
}

// The best of this thread's tokens that rank below `limit`, or 0.
__device__ Rank best_below(const float* logits, int count, Rank limit) {
  Rank best = 0;
#pragma unroll 8
  for (int token = static_cast<int>(threadIdx.x); token < count; token += kRowThreads) {
    const Rank rank = rank_of(logits[token], token);
    best = rank < limit ? max(best, rank) : best;
  }
  return best;
}

// Every thread gets the result. The order is fixed, so a sum has the same bits each time.
template <typename Value, typename Combine>
__device__ Value reduce_block(Value value, Combine combine) {
  __shared__ Value partial[kWarpSize];
  const auto reduce_warp = [&](Value own) {
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      own = combine(own, __shfl_xor_sync(kAllLanes, own, distance));
    }
    return own;
  };
  value = reduce_warp(value);
  __syncthreads();
  if (lane_index() == 0) {
    partial[threadIdx.x / kWarpSize] = value;
  }
  __syncthreads();
  return reduce_warp(partial[lane_index()]);
}

// One block to a row. Each thread offers its best token, and only a winner looks for its next.
__global__ void __launch_bounds__(kRowThreads) logprobs_kernel(Logprobs op) {
  begin_kernel();
  const float* logits = op.logits.row<float>(blockIdx.x);
  const int count = op.logits.columns;
  const auto better = [](Rank first, Rank second) { return max(first, second); };

  Rank offer = best_below(logits, count, ~Rank{0});
  const float largest = ranked_logit(logits[token_of(reduce_block(offer, better))]);
  float sum = 0;
  for (int token = static_cast<int>(threadIdx.x); token < count; token += kRowThreads) {
    sum += expf(below_largest(ranked_logit(logits[token]), largest));
  }
  const float log_sum =
      logf(reduce_block(sum, [](float first, float second) { return first + second; }));
  const auto result = [&](int token) {
    return TokenValue{token, below_largest(ranked_logit(logits[token]), largest) - log_sum};
  };

  TokenValue* results = op.results + int64_t{blockIdx.x} * (1 + op.alternatives);
  if (threadIdx.x == 0) {
    results[0] = result(max(op.tokens[blockIdx.x], 0));
  }
  for (int place = 1; place <= op.alternatives; ++place) {
    if (reduce_block(offer, better) == offer) {
      results[place] = result(token_of(offer));
      offer = best_below(logits, count, offer);
    }
  }
}

}  // namespace

void add_bias(const Context& context, const AddBias& op) {
  if (op.count > 0) {
    launch(context, add_bias_kernel,
           {.grid = dim3(divide_up(op.count, kBiasThreads)), .block = kBiasThreads}, op);
  }
}

void logprobs(const Context& context, const Logprobs& op) {
  launch(context, logprobs_kernel, {.grid = dim3(op.logits.rows), .block = kRowThreads}, op);
}

}  // namespace sloop::cuda

#pragma once

// The sampler's first kernel: applies penalties and masks, and sums up each group of 256 tokens so
// that one block can finish the row while reading few of its logits.

#include <cfloat>

#include "backends/cuda/instructions.cuh"
#include "backends/cuda/launch.cuh"
#include "ops/sample.h"

namespace sloop::cuda::sampling {

// A warp takes one group at a time.
inline constexpr int kTokensPerLane = 8;
inline constexpr int kGroupTokens = kTokensPerLane * kWarpSize;
inline constexpr int kSummarizeWarps = 8;

__host__ __device__ constexpr int group_count(int vocabulary) {
  return divide_up(vocabulary, kGroupTokens);
}

__device__ __forceinline__ int token_of(int group, int index) {
  return group * kGroupTokens + index * kWarpSize + lane_index();
}

// Integers in the order of the floats.
__device__ __forceinline__ uint32_t to_key(float value) {
  const uint32_t bits = __float_as_uint(value);
  return value < 0 ? ~bits : bits | 0x80000000U;
}

__device__ __forceinline__ float from_key(uint32_t key) {
  return __uint_as_float(key >= 0x80000000U ? key & 0x7fffffffU : ~key);
}

struct Choice {
  float score;
  int32_t token;

  // Any token replaces this one.
  __device__ static Choice none() { return {-INFINITY, INT32_MAX}; }

  __device__ void consider(const Choice& other) {
    if (other.score > score || (other.score == score && other.token < token)) {
      *this = other;
    }
  }
};

__device__ __forceinline__ Choice warp_best(const Choice& choice) {
  const uint32_t key = to_key(choice.score);
  const uint32_t best = __reduce_max_sync(kAllLanes, key);
  return {from_key(best), __reduce_min_sync(kAllLanes, key == best ? choice.token : INT32_MAX)};
}

// Its `score` and `mass` are relative to the group's own best logit.
struct GroupSummary {
  Choice best;  // By logit.
  // These two are set only where draws_early() holds.
  Choice drawn;  // By score with noise.
  float mass;
};

__device__ __forceinline__ bool is_greedy(const SamplingSettings& settings) {
  return !(settings.temperature > 0);
}

__device__ __forceinline__ bool uses_top_k(const SamplingSettings& settings, int vocabulary) {
  return settings.top_k > 0 && settings.top_k < vocabulary;
}

// Whether to draw from the whole row before filtering it. Top-k seldom keeps such a draw.
__device__ __forceinline__ bool draws_early(const SamplingSettings& settings, int vocabulary) {
  return !is_greedy(settings) && !uses_top_k(settings, vocabulary);
}

// A row's distribution, with log-probabilities measured from a finite best logit.
class Distribution {
 public:
  __device__ Distribution(const SampleRow& row, float best)
      : seed_(row.settings.seed),
        draw_(row.draw),
        best_(best),
        // Neither zero nor infinite, so that no product is NaN.
        sharpness_(fminf(fmaxf(1 / row.settings.temperature, FLT_MIN), FLT_MAX)) {}

  __device__ float score(float logit) const { return (logit - best_) * sharpness_; }
  __device__ float mass(float logit) const { return __expf(score(logit)); }
  __device__ Choice with_noise(float logit, int token) const {
    return {score(logit) + sampling_noise(seed_, draw_, token), token};
  }

 private:
  uint64_t seed_;
  int32_t draw_;
  float best_;
  float sharpness_;
};

// A lane's share of a group. Past the row's end it is minus infinity.
struct GroupLogits {
  __device__ GroupLogits(const float* row, int vocabulary, int group) {
#pragma unroll
    for (int index = 0; index < kTokensPerLane; ++index) {
      const int token = token_of(group, index);
      // fmaxf also turns NaN into minus infinity.
      values[index] = fmaxf(token < vocabulary ? row[token] : -INFINITY, -INFINITY);
    }
  }

  float values[kTokensPerLane];
};

// This and the next change both the lane's copy and the row itself.
__device__ __forceinline__ void penalize(const Sample& op, int row, const SampleRow& request,
                                         int group, GroupLogits& logits) {
  const SamplingSettings& settings = request.settings;
  if (!settings.has_penalty()) {
    return;
  }
  const uint32_t* counts = op.counts_of(row);
  uint32_t entries[kTokensPerLane];
#pragma unroll
  for (int index = 0; index < kTokensPerLane; ++index) {
    const int token = token_of(group, index);
    entries[index] = token < op.logits.columns ? counts[token] : 0;
  }
  for (int back = 0; back < request.drafts; ++back) {
    const int draft = op.draft_of(row, back);
#pragma unroll
    for (int index = 0; index < kTokensPerLane; ++index) {
      entries[index] += draft == token_of(group, index) && draft < op.logits.columns ? 1 : 0;
    }
  }
#pragma unroll
  for (int index = 0; index < kTokensPerLane; ++index) {
    if (entries[index] == 0) {
      continue;
    }
    float& logit = logits.values[index];
    logit = logit < 0 ? logit * settings.repetition_penalty : logit / settings.repetition_penalty;
    if (const auto generated = static_cast<float>(entries[index] & ~kInPrompt); generated > 0) {
      logit -= settings.presence_penalty + generated * settings.frequency_penalty;
    }
    logit = fmaxf(logit, -INFINITY);
    op.logits.row<float>(row)[token_of(group, index)] = logit;
  }
}

__device__ __forceinline__ void apply_mask(const Sample& op, int row, int group,
                                           GroupLogits& logits) {
  static_assert(kMaskWordBits == kWarpSize);
  const uint32_t* mask = op.mask_of(row);
  if (mask == nullptr) {
    return;
  }
  const int own_word = group * kTokensPerLane + lane_index() % kTokensPerLane;
  const uint32_t own_bits = own_word < op.mask_words() ? mask[own_word] : 0;
#pragma unroll
  for (int index = 0; index < kTokensPerLane; ++index) {
    const int token = token_of(group, index);
    const uint32_t bits = __shfl_sync(kAllLanes, own_bits, index);
    if (token < op.logits.columns && (bits >> lane_index() & 1) == 0) {
      logits.values[index] = -INFINITY;
      op.logits.row<float>(row)[token] = -INFINITY;
    }
  }
}

// Grid: [runs of kSummarizeWarps groups, rows].
__global__ void __launch_bounds__(kSummarizeWarps* kWarpSize)
    summarize_kernel(const Sample op, GroupSummary* summaries) {
  begin_kernel();
  const int row = static_cast<int>(blockIdx.y);
  const int vocabulary = op.logits.columns;
  const int group = static_cast<int>(blockIdx.x) * kSummarizeWarps + warp_index();
  if (group >= group_count(vocabulary)) {
    return;
  }
  const SampleRow request = op.rows[row];
  GroupLogits logits(op.logits.row<const float>(row), vocabulary, group);
  penalize(op, row, request, group, logits);
  apply_mask(op, row, group, logits);

  GroupSummary summary = {Choice::none(), Choice::none(), 0};
#pragma unroll
  for (int index = 0; index < kTokensPerLane; ++index) {
    summary.best.consider({logits.values[index], token_of(group, index)});
  }
  summary.best = warp_best(summary.best);

  if (draws_early(request.settings, vocabulary) && isfinite(summary.best.score)) {
    const Distribution distribution(request, summary.best.score);
#pragma unroll
    for (int index = 0; index < kTokensPerLane; ++index) {
      summary.drawn.consider(distribution.with_noise(logits.values[index], token_of(group, index)));
      summary.mass += distribution.mass(logits.values[index]);
    }
    summary.drawn = warp_best(summary.drawn);
    summary.mass = warp_sum(summary.mass);
  }
  if (lane_index() == 0) {
    summaries[row * group_count(vocabulary) + group] = summary;
  }
}

}  // namespace sloop::cuda::sampling

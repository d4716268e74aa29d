#pragma once

// A warp chooses the experts of one row.
//
// Each expert gets a key: its logit's distance below the largest, in fixed point, and then its
// index. Keys are all different, so finding the next best is one integer reduction. Their step is
// about the rounding error of a logit, and experts beyond their range have weights below 1e-13.

#include "backends/cuda/experts/mixture.cuh"

namespace sloop::cuda::mixture {

inline constexpr int kKeyIndexBits = 9;
static_assert(kMaxExperts <= 1 << kKeyIndexBits);
inline constexpr uint32_t kFarthestDistance = ~0U >> kKeyIndexBits;
inline constexpr float kKeyStepsPerUnit = 1 << 18;

// Gives lane v the key of visit v.
template <int PerLane>
__device__ __forceinline__ uint32_t find_best_keys(const float* logits,
                                                   const ExpertsGeometry& geometry) {
  const int lane = lane_index();
  float values[PerLane];
  float largest = -INFINITY;
#pragma unroll
  for (int index = 0; index < PerLane; ++index) {
    values[index] = __ldcg(logits + min(index * kWarpSize + lane, geometry.experts - 1));
  }
#pragma unroll
  for (const float value : values) {
    largest = fmaxf(largest, value);
  }
  largest = warp_max(largest);

  uint32_t keys[PerLane];
#pragma unroll
  for (int index = 0; index < PerLane; ++index) {
    const int expert = index * kWarpSize + lane;
    const uint32_t distance = __float2uint_rn((largest - values[index]) * kKeyStepsPerUnit);
    keys[index] = expert < geometry.experts
                      ? min(distance, kFarthestDistance) << kKeyIndexBits | expert
                      : ~0U;
  }

  uint32_t own = 0;
  uint32_t floor = 0;
  for (int visit = 0; visit < geometry.chosen; ++visit) {
    // The keys below the floor are taken, and wrap around to lose.
    uint32_t least[2] = {~0U, ~0U};
#pragma unroll
    for (int index = 0; index < PerLane; ++index) {
      least[index % 2] = min(least[index % 2], keys[index] - floor);
    }
    const uint32_t key = floor + __reduce_min_sync(kAllLanes, min(least[0], least[1]));
    own = lane == visit ? key : own;
    floor = key + 1;
  }
  return own;
}

struct Choice {
  int expert;
  float weight;
};

// Gives lane v the row's visit v. The lanes past experts_per_row() get nothing of use.
__device__ __forceinline__ Choice choose(const Mixture& mixture, int row) {
  constexpr int kPerLane = kMaxExperts / kWarpSize;
  const ExpertsGeometry& geometry = mixture.geometry;
  const float* logits = mixture.scratch.logits.row<float>(row);
  const float shared_gate = __ldcg(logits + geometry.router_outputs() - 1);
  const uint32_t key = 2 * geometry.experts <= kMaxExperts
                           ? find_best_keys<kPerLane / 2>(logits, geometry)
                           : find_best_keys<kPerLane>(logits, geometry);

  const bool routed = lane_index() < geometry.chosen;
  const float distance = static_cast<float>(key >> kKeyIndexBits) / kKeyStepsPerUnit;
  const float share = routed ? __expf(-distance) : 0.0F;
  const float total = warp_sum<kMaxChosenExperts>(share);
  return routed ? Choice{static_cast<int>(key % (1 << kKeyIndexBits)), __fdividef(share, total)}
                : Choice{geometry.experts, sigmoid(shared_gate)};
}

}  // namespace sloop::cuda::mixture

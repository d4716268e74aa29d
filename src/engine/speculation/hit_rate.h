#pragma once

#include <array>

#include "ops/batch.h"

namespace sloop {

inline constexpr int kMaxDrafts = kMaxGeneratedSegmentRows - 1;

// For each draft of a round, the chance that it is accepted, and so all before it.
using Chances = std::array<float, kMaxDrafts>;

// How often a kind of guess has been right of late.
class HitRate {
 public:
  void add(bool hit) {
    constexpr float kMemory = 0.97F;
    fade(kMemory);
    hits_ += hit ? 1 : 0;
    tries_ += 1;
  }

  void fade(float factor) {
    hits_ *= factor;
    tries_ *= factor;
  }

  // With little to go by, it is near `prior`.
  [[nodiscard]] float estimate(float prior) const {
    constexpr float kPriorTries = 2;
    return (hits_ + kPriorTries * prior) / (tries_ + kPriorTries);
  }

 private:
  float hits_ = 0;
  float tries_ = 0;
};

}  // namespace sloop

#pragma once

#include <array>

#include "engine/speculation/hit_rate.h"
#include "engine/speculation/lookup.h"
#include "engine/speculation/options.h"

namespace sloop {

// How the model's drafter has fared with one request, place by place in a round.
class DrafterRates {
 public:
  void add_round(int drafts, int accepted) {
    for (int draft = 0; draft < drafts && draft <= accepted; ++draft) {
      rates_[draft].add(draft < accepted);
    }
  }

  // For a step without its drafts. Failures are forgotten in time, which brings another try.
  void rest() {
    constexpr float kMemory = 0.997F;
    for (HitRate& rate : rates_) {
      rate.fade(kMemory);
    }
  }

  // A place that has seldom been reached is taken to be a little worse than the one before.
  [[nodiscard]] Chances chances() const {
    constexpr float kDecline = 0.95F;
    Chances chances{};
    float prior = 0.7F;
    float chance = 1;
    for (int draft = 0; draft < kMaxDrafts; ++draft) {
      const float rate = rates_[draft].estimate(prior);
      chance *= rate;
      chances[draft] = chance;
      prior = kDecline * rate;
    }
    return chances;
  }

 private:
  std::array<HitRate, kMaxDrafts> rates_;
};

// What speculation knows of one request.
struct DraftRecord {
  Lookup lookup;
  DrafterRates drafter;
  DraftCounts counts;
};

}  // namespace sloop

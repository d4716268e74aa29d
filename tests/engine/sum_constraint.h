#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "engine/constraint.h"

namespace sloop::test {

// No token may bring the reply's sum to a multiple of three, except that every fourth is free.
class SumConstraint final : public Constraint {
 public:
  // Each is a length of the reply.
  struct Faults {
    int throws_at = -1;
    int dead_end_at = -1;
  };

  explicit SumConstraint(Faults faults) : faults_(faults) {}

  bool fill_mask(std::span<uint32_t> mask) override {
    if (std::ssize(tokens_) == faults_.throws_at) {
      fail("out of rules");
    }
    std::ranges::fill(mask, 0);
    for (int token = 0; !is_free() && token < 32 * std::ssize(mask); ++token) {
      mask[token / 32] |= (allows(token) ? 1U : 0U) << token % 32;
    }
    return !is_free();
  }

  bool accept(int32_t token) override {
    if (!is_free() && !allows(token)) {
      return false;
    }
    tokens_.push_back(token);
    return true;
  }

  void rewind(int tokens) override { tokens_.resize(tokens_.size() - tokens); }

 private:
  [[nodiscard]] bool is_free() const { return tokens_.size() % 4 == 3; }
  [[nodiscard]] bool allows(int32_t token) const {
    return std::ssize(tokens_) != faults_.dead_end_at &&
           std::accumulate(tokens_.begin(), tokens_.end(), token) % 3 != 0;
  }

  Faults faults_;
  std::vector<int32_t> tokens_;
};

}  // namespace sloop::test

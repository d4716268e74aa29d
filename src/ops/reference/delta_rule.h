#pragma once

#include <span>
#include <vector>

#include "ops/delta_rule.h"

namespace sloop::reference {

// The weights of a DeltaRule, in host memory.
struct DeltaWeights {
  std::span<const float> convolution;
  std::span<const float> decay_rates;
  std::span<const float> decay_biases;
  Norm output_norm;
};

// Runs one whole sequence from its start: [tokens, input_width()] to [tokens, output_width()].
std::vector<float> delta_rule(const DeltaGeometry& geometry, const DeltaWeights& weights,
                              std::span<const float> input);

}  // namespace sloop::reference

#pragma once

// Weights that are rearranged on the host, so that the device has fewer ops to run.

#include <map>
#include <span>
#include <vector>

#include "models/policy/flow.h"
#include "models/policy/host_dense.h"
#include "models/smolvla/shape.h"

namespace sloop {

struct FoldedWeights {
  FoldedWeights() = default;
  FoldedWeights(const WeightSource& source, const SmolVlaShape& shape,
                const FlowSettings& settings);

  // Nothing lies between action_in_proj and action_time_mlp_in, so they are one matrix of
  // [hidden, action_width], with a bias for each of flow_times().
  std::vector<float> action_matrix;
  HostRows time_biases;
  // A layer that crosses projects the backbone's rotated keys, and its values. By layer, the matrix
  // that makes both from [keys * sines, keys * cosines, values].
  std::map<int, std::vector<float>> context_matrices;
};

// Those sines and cosines for a position, each as wide as the keys.
std::vector<float> key_rotation(const AttentionGeometry& heads, std::span<const float> frequencies,
                                int position);

}  // namespace sloop

#pragma once

#include <span>
#include <vector>

#include "ops/experts.h"
#include "weights/matrix_source.h"

namespace sloop::reference {

struct StackSource {
  MatrixSource gate_and_up;
  MatrixSource down;
};

// The weights of an Experts op, in host memory.
struct ExpertsWeights {
  ExpertsGeometry geometry;
  Norm norm;
  MatrixSource router;
  StackSource routed;
  StackSource shared;
};

// Returns [rows, router_outputs()], for whole rows of the residual, densely packed.
std::vector<float> router_logits(const ExpertsWeights& weights, std::span<const float> residual);

// Returns [rows, hidden]: what the op adds to `residual`. The choices, [rows, chosen], are given,
// because rounding may decide a close one either way.
std::vector<float> experts(const ExpertsWeights& weights, std::span<const float> residual,
                           std::span<const int> choices);

}  // namespace sloop::reference

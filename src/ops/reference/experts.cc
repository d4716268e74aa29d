#include "ops/reference/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/reference/activations.h"
#include "ops/reference/linear.h"

namespace sloop::reference {
namespace {

std::vector<int> run_of(int first, int count) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

// The rows that one expert serves.
struct Share {
  std::vector<size_t> rows;
  std::vector<double> weights;
};

// By expert, with the shared one last.
std::vector<Share> share_rows(const ExpertsGeometry& geometry, std::span<const float> logits,
                              std::span<const int> choices) {
  std::vector<Share> shares(geometry.router_outputs());
  for (size_t row = 0; row < choices.size() / geometry.chosen; ++row) {
    const float* row_logits = &logits[row * geometry.router_outputs()];
    const std::span<const int> chosen = choices.subspan(row * geometry.chosen, geometry.chosen);
    double total = 0;
    for (const int expert : chosen) {
      total += std::exp(double{row_logits[expert]});
    }
    for (const int expert : chosen) {
      shares[expert].rows.push_back(row);
      shares[expert].weights.push_back(std::exp(double{row_logits[expert]}) / total);
    }
    if (geometry.shared_width > 0) {
      shares.back().rows.push_back(row);
      shares.back().weights.push_back(sigmoid(row_logits[geometry.experts]));
    }
  }
  return shares;
}

std::vector<float> run_expert(const ExpertsWeights& weights, int expert,
                              std::span<const float> input) {
  const ExpertsGeometry& geometry = weights.geometry;
  const bool shared = expert == geometry.experts;
  const StackSource& stack = shared ? weights.shared : weights.routed;
  const int place = shared ? 0 : expert;
  const int width = stack.down.columns;
  const std::vector<float> mixed = linear({.input = input,
                                           .norm = weights.norm,
                                           .weight = &stack.gate_and_up,
                                           .epilogue = Epilogue::silu_gate},
                                          run_of(place * width, width));
  return linear({.input = mixed, .weight = &stack.down},
                run_of(place * geometry.hidden, geometry.hidden));
}

}  // namespace

std::vector<float> router_logits(const ExpertsWeights& weights, std::span<const float> residual) {
  return linear({.input = residual, .norm = weights.norm, .weight = &weights.router},
                run_of(0, weights.geometry.router_outputs()));
}

std::vector<float> experts(const ExpertsWeights& weights, std::span<const float> residual,
                           std::span<const int> choices) {
  const size_t hidden = weights.geometry.hidden;
  const std::vector<Share> shares =
      share_rows(weights.geometry, router_logits(weights, residual), choices);
  std::vector<double> totals(residual.size());
  for (int expert = 0; expert < std::ssize(shares); ++expert) {
    const Share& share = shares[expert];
    if (share.rows.empty()) {
      continue;
    }
    std::vector<float> input;
    for (const size_t row : share.rows) {
      std::copy_n(&residual[row * hidden], hidden, std::back_inserter(input));
    }
    const std::vector<float> output = run_expert(weights, expert, input);
    for (size_t index = 0; index < output.size(); ++index) {
      const size_t member = index / hidden;
      totals[share.rows[member] * hidden + index % hidden] += share.weights[member] * output[index];
    }
  }
  return {totals.begin(), totals.end()};
}

}  // namespace sloop::reference

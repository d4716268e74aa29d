#pragma once

#include <random>
#include <span>
#include <string>
#include <vector>

#include "tasks/policy/contract.h"
#include "tasks/policy/observation.h"

namespace sloop {

// What one robot's calls pass on to each other. The contract must outlive it.
class Episode {
 public:
  // `width` is the network's, with the padding.
  Episode(const Contract& contract, int width) : contract_(contract), width_(width) {}

  // Sets where the flow starts, and what guides it. The state is in the units of the statistics.
  void prepare(const Observation& observation, std::span<const double> state, FlowInput& input);
  void remember(const Observation& observation, std::vector<double> state,
                std::vector<float> chunk);

 private:
  std::vector<float> noise_for(const Observation& observation);
  [[nodiscard]] int executed_rows(const Observation& observation) const;
  [[nodiscard]] std::vector<float> unexecuted(int executed, std::span<const double> state) const;
  [[nodiscard]] Guidance guidance(std::vector<float> rest, int delay) const;

  const Contract& contract_;
  int width_;
  std::mt19937_64 generator_{std::random_device()()};
  // Of the previous call.
  std::vector<float> chunk_;  // Normalised. Empty: there was none.
  std::vector<double> state_;
  std::string task_;
};

}  // namespace sloop

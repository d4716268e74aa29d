#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tasks/policy/contract.h"
#include "tasks/policy/episode.h"
#include "tasks/policy/prompt.h"

namespace sloop {

struct ActionChunk {
  std::vector<float> actions;     // [horizon, the robot's columns], in its units.
  std::vector<float> normalized;  // [horizon, the network's columns]
  int prompt_tokens = 0;
  int dropped_tokens = 0;  // From the end of a long prompt, as in training.
  double network_seconds = 0;
};

// From a raw observation to actions. One thread at a time may use it.
class Policy {
 public:
  // Checks every file, and loads nothing.
  Policy(std::unique_ptr<Backend> backend, Pi05Weights weights, std::optional<WeightFormat> format,
         Contract contract, PromptWriter prompts);

  [[nodiscard]] const Contract& contract() const { return contract_; }
  [[nodiscard]] const Pi05Runner& runner() const { return runner_; }
  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] bool has_random_weights() const { return weights_.is_random; }
  [[nodiscard]] bool on_gpu() const { return backend_->info().kind != "cpu"; }
  void load(const LoadProgress& progress) { runner_.load(progress); }

  // Safe from any thread.
  [[nodiscard]] Episode begin_episode() const { return {contract_, runner_.shape().action_width}; }
  // Fails, naming the key, for whatever would give wrong actions.
  ActionChunk infer(const Observation& observation, Episode& episode);

 private:
  [[nodiscard]] std::vector<double> read_state(const Observation& observation) const;
  [[nodiscard]] std::vector<float> read_views(const Observation& observation) const;
  [[nodiscard]] std::vector<int32_t> read_prompt(const Observation& observation,
                                                 std::span<const double> state) const;
  [[nodiscard]] std::vector<float> restore_actions(std::span<const float> normalized,
                                                   std::span<const double> state) const;

  std::unique_ptr<Backend> backend_;
  Contract contract_;
  PromptWriter prompts_;
  Pi05Weights weights_;
  Pi05Runner runner_;
};

}  // namespace sloop

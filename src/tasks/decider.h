#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "models/encoders/readout.h"
#include "tasks/encoder_model.h"

namespace sloop {

struct DecideRequest {
  std::string prompt;    // What the decision is about.
  std::string question;  // Empty: which candidate matches best.
  std::vector<std::string> candidates;
};

// A d3 model. Its prompt lists the candidates under short codes, and a readout at the last position
// scores the codes.
class Decider final : public EncoderModel {
 public:
  static constexpr const char* kConfigFile = "decision_config.json";

  explicit Decider(TaskSource task_source);

  // Throws a BadItem if the prompt is too long.
  [[nodiscard]] EncoderInputs prepare(const DecideRequest& request) const;
  // Each candidate's probability.
  [[nodiscard]] std::vector<double> finish(std::span<const float> vector, size_t candidates) const;

 private:
  void load_readout();

  std::vector<std::string> codes_;
  double temperature_ = 1;
  Readout readout_;
};

}  // namespace sloop

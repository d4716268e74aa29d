#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "models/encoders/encoder.h"
#include "models/pi0_fast/pi0_fast.h"
#include "models/policy/prefix.h"
#include "models/policy/views.h"

namespace sloop {

// Writes greedily, with one recording for the prefix and one for every later token. The back end
// and the weights must outlive it.
class Pi0FastRunner {
 public:
  Pi0FastRunner(Backend& backend, const WeightSource& weights, PaliGemmaShape shape,
                std::optional<WeightFormat> format, const FlowSettings& settings, int most_written);

  [[nodiscard]] const PaliGemmaShape& shape() const { return shape_; }
  [[nodiscard]] const ModelInfo& info() const { return encoder_.info(); }
  // All that load() takes.
  [[nodiscard]] size_t bytes() const;
  void load(const LoadProgress& progress);

  // Returns the first token.
  int32_t begin(const NetworkInput& input);
  // Returns the token after that one. In all, an input has at most `most_written`.
  int32_t follow(int32_t token);

 private:
  // One upload for each token.
  struct Step {
    Segment segment;
    Row row;
  };

  [[nodiscard]] Workload sampling_workload() const;
  void choose(const Tensor& logits) const;

  Backend& backend_;
  PaliGemmaShape shape_;
  Views views_;
  Prefix prefix_;
  BatchLimits limits_;
  Encoder<Pi0Fast> encoder_;

  DeviceArray<Step> step_;
  DeviceArray<SampleRow> greedy_;
  DeviceArray<uint32_t> token_counts_;
  DeviceArray<int32_t> chosen_;
  std::map<int, Recording> prefix_recordings_;  // By the rows.
  Recording step_recording_;
  int32_t cached_tokens_ = 0;
};

}  // namespace sloop

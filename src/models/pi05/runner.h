#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "models/encoders/encoder.h"
#include "models/pi05/flow.h"
#include "models/pi05/pi05.h"
#include "models/pi05/weights.h"

namespace sloop {

struct FlowSettings {
  int views = 0;
  int most_tokens = 200;  // Of text.
  int horizon = 0;
  int steps = 10;
  TimePeriods periods;
};

// One call's inputs, as the network takes them.
struct FlowInput {
  std::vector<float> pixels;  // [views, side, side, channel], from -1 to 1.
  std::vector<int32_t> tokens;
  std::vector<float> start;  // [horizon, action_width]: noise, or else a warm start.
  bool is_warm = false;
  std::optional<Guidance> guidance;  // Not with a warm start.
};

// Runs a whole observation as one recording. The back end and the weights must outlive it.
class Pi05Runner {
 public:
  Pi05Runner(Backend& backend, const Pi05Weights& weights, std::optional<WeightFormat> format,
             const FlowSettings& settings);

  [[nodiscard]] const Pi05Shape& shape() const { return shape_; }
  [[nodiscard]] const ModelInfo& info() const { return encoder_.info(); }
  // All that load() takes.
  [[nodiscard]] size_t bytes() const;
  void load(const LoadProgress& progress);

  // Returns normalised actions, [horizon, action_width].
  std::vector<float> run(const FlowInput& input);

 private:
  enum class Path : uint8_t { cold, warm, guided };

  [[nodiscard]] int view_rows() const { return settings_.views * shape_.view_tokens(); }
  [[nodiscard]] int padded_rows(int tokens) const;
  [[nodiscard]] int sequence_pages() const;
  [[nodiscard]] size_t pool_bytes() const;
  [[nodiscard]] int term_rows() const { return 3 * settings_.steps * settings_.horizon; }

  void upload_patches(std::span<const float> pixels);
  void upload_rows(std::span<const int32_t> tokens);
  void launch(int prefix_rows, Path path) const;

  Backend& backend_;
  Pi05Shape shape_;
  FlowSettings settings_;
  BatchLimits limits_;
  Modulations modulations_;
  Encoder<Pi05> encoder_;

  std::vector<DeviceArray<std::byte>> pools_;
  std::vector<void*> cache_memory_;
  Caches caches_;
  std::optional<PackedPass> views_;
  DeviceArray<int32_t> page_table_;
  DeviceArray<Row> rows_;          // The actions', then the prefix's.
  DeviceArray<Segment> segments_;  // The actions', the prefix's, and its padding's.
  DeviceTensor patches_;
  DeviceTensor actions_;
  DeviceTensor velocity_;
  DeviceTensor step_lengths_;  // A row for a cold step, and one for a warm step.
  DeviceTensor guided_terms_;
  std::map<std::pair<int, Path>, Recording> recordings_;  // By the prefix's rows.
};

}  // namespace sloop

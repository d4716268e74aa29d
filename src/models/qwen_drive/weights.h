#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "weights/safetensors_weights.h"

namespace sloop::qwen_drive {

inline constexpr std::string_view kPlannerPrefix = "planning_expert.";

// The vision-language model's folder and one planner's, as one checkpoint. The planner's tensors
// begin with kPlannerPrefix here, whether or not they do in its file.
class DriveWeights final : public WeightSource {
 public:
  DriveWeights(const std::filesystem::path& model, const std::filesystem::path& planner);

  [[nodiscard]] bool has(const std::string& name) const override;
  [[nodiscard]] bool differ(const std::string& first, const std::string& second) const override {
    return model_.differ(first, second);
  }
  [[nodiscard]] MatrixPart matrix(const std::string& name, int rows, int columns) const override;
  [[nodiscard]] MatrixPart stacked(const std::string& name, int count, int rows,
                                   int columns) const override {
    return model_.stacked(name, count, rows, columns);
  }
  [[nodiscard]] std::vector<float> values(const std::string& name, const Shape& shape,
                                          Distribution random) const override;
  [[nodiscard]] std::vector<std::filesystem::path> files() const override;
  void drop_pages() const override;

 private:
  [[nodiscard]] std::pair<const WeightSource&, std::string> locate(const std::string& name) const;

  SafetensorsWeights model_;
  SafetensorsWeights planner_;
  bool has_prefix_;
};

}  // namespace sloop::qwen_drive

#pragma once

#include "weights/weight_source.h"

namespace sloop {

// Has every tensor, in any shape. Its values depend only on its name.
class RandomWeights final : public WeightSource {
 public:
  [[nodiscard]] bool has(const std::string& /*name*/) const override { return true; }
  [[nodiscard]] bool differ(const std::string& /*first*/,
                            const std::string& /*second*/) const override {
    return false;
  }
  [[nodiscard]] MatrixPart matrix(const std::string& name, int rows, int columns) const override;
  [[nodiscard]] MatrixPart stacked(const std::string& name, int count, int rows,
                                   int columns) const override {
    return matrix(name, count * rows, columns);
  }
  [[nodiscard]] std::vector<float> values(const std::string& name, const Shape& shape,
                                          Distribution random) const override;
  [[nodiscard]] std::vector<std::filesystem::path> files() const override { return {}; }
  void drop_pages() const override {}
};

}  // namespace sloop

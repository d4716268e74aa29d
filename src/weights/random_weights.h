#pragma once

#include <map>
#include <utility>

#include "weights/random_mix.h"
#include "weights/random_rows.h"
#include "weights/weight_source.h"

namespace sloop {

// Has every tensor, in any shape. Its values depend only on its name.
class RandomWeights final : public WeightSource {
 public:
  // Which type a mix gives a tensor depends on the model's depth, and on its sharing of the head.
  struct Options {
    RandomMix mix = RandomMix::bf16;
    int layers = 1;
    bool tied = false;
  };

  RandomWeights() = default;
  explicit RandomWeights(const Options& options) : options_(options) {}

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

 private:
  [[nodiscard]] Encoding encoding_of(const std::string& name, int columns) const;

  Options options_;
  mutable std::map<std::pair<Encoding, int>, RandomRows> stocks_;  // By encoding and columns.
};

}  // namespace sloop

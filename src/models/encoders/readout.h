#pragma once

#include <span>
#include <string>
#include <vector>

#include "models/builder.h"

namespace sloop {

// A last projection with so few outputs that the host applies it, at the checkpoint's precision.
class Readout {
 public:
  Readout() = default;
  // Some rows of a matrix, and their biases if there are any.
  Readout(const MatrixPart& matrix, int columns, std::span<const int> rows,
          std::vector<float> biases = {});

  [[nodiscard]] int outputs() const { return static_cast<int>(biases_.size()); }
  [[nodiscard]] double logit(int output, std::span<const float> input) const;

 private:
  std::vector<float> weights_;
  std::vector<float> biases_;
};

}  // namespace sloop

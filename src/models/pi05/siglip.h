#pragma once

#include <memory>
#include <vector>

#include "models/encoders/layers.h"
#include "models/pi05/shape.h"

namespace sloop {

// Turns each view's patches into as many features.
class Siglip {
 public:
  Siglip(const Pi05Shape& shape, ModelBuilder& builder);

  // Each view is a bidirectional segment, with its patches in row order. A patch is [row, column,
  // channel]. The result is in Activation::normalized.
  [[nodiscard]] Tensor forward(const Pass& pass, const Tensor& patches) const;

 private:
  Projection patches_;
  Tensor positions_;
  std::vector<std::unique_ptr<Block>> blocks_;
  Norm norm_;
  Tensor residual_;
  Tensor normalized_;
};

}  // namespace sloop

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/encoders/layers.h"
#include "models/policy/stack_shape.h"

namespace sloop {

struct SiglipShape {
  std::string prefix;  // Before "embeddings.", "encoder." and "post_layernorm".
  StackShape stack;
  int heads = 0;
  int patch_side = 0;
  int patches_across = 0;

  [[nodiscard]] int image_side() const { return patches_across * patch_side; }
  [[nodiscard]] int view_patches() const { return patches_across * patches_across; }
  [[nodiscard]] int patch_values() const { return 3 * patch_side * patch_side; }
};

// The tensors do not show the number of heads, so the caller sets it.
SiglipShape read_siglip_shape(const SafetensorsFolder& tensors, const std::string& prefix);

// Turns each view's patches into as many features. It declares a cache for each layer.
class Siglip {
 public:
  Siglip(const SiglipShape& shape, ModelBuilder& builder);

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

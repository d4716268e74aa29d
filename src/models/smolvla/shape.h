#pragma once

#include <string>

#include "models/policy/siglip.h"
#include "ops/attention.h"

namespace sloop {

// The sizes and names of a SmolVLA checkpoint.
struct SmolVlaShape {
  // That of the published base model.
  SmolVlaShape();
  explicit SmolVlaShape(const SafetensorsFolder& tensors);

  [[nodiscard]] int merged_patches() const { return merge_side * merge_side; }
  [[nodiscard]] int view_tokens() const { return vision.view_patches() / merged_patches(); }
  // Whether the expert's layer attends to the prefix alone.
  [[nodiscard]] bool crosses(int layer) const {
    return self_attention_period == 0 || layer % self_attention_period != 0;
  }

  std::string root = "model.";
  SiglipShape vision;
  std::string connector;
  int merge_side = 4;  // A square of patches makes one token.
  StackShape backbone;
  StackShape expert;
  AttentionGeometry heads;  // Of both.
  int vocabulary = 49280;
  // With the padding.
  int state_width = 32;
  int action_width = 32;
  int self_attention_period = 2;  // From the config. 0: never.
};

}  // namespace sloop

#pragma once

#include <string>

#include "ops/attention.h"
#include "weights/safetensors_folder.h"

namespace sloop {

// A stack of transformer layers in a checkpoint.
struct StackShape {
  std::string prefix;  // Of its tensors' names.
  int layers = 0;
  int hidden = 0;
  int mlp_width = 0;
};

// The sizes and names of a pi0.5 checkpoint. Its config only names a variant, so they come from the
// tensors.
struct Pi05Shape {
  // That of the published checkpoints.
  Pi05Shape();
  explicit Pi05Shape(const SafetensorsFolder& tensors);

  [[nodiscard]] int image_side() const { return patches_across * patch_side; }
  [[nodiscard]] int view_tokens() const { return patches_across * patches_across; }
  [[nodiscard]] int patch_values() const { return 3 * patch_side * patch_side; }

  std::string root;  // What LeRobot puts before every name, or empty.
  StackShape vision;
  StackShape backbone;
  StackShape expert;
  AttentionGeometry vision_heads;
  AttentionGeometry heads;  // Of both the backbone and the expert.
  std::string projector;
  std::string table;
  std::string time_mlp;  // Before "_in" and "_out".
  int patch_side = 0;
  int patches_across = 0;
  int vocabulary = 0;
  int action_width = 0;  // With the padding.
};

}  // namespace sloop

#pragma once

#include <string>

#include "models/policy/siglip.h"
#include "ops/attention.h"
#include "weights/safetensors_folder.h"

namespace sloop {

// The sizes and names of the PaliGemma in a checkpoint of pi0.5 or pi0-FAST.
struct PaliGemmaShape {
  // That of the published checkpoints.
  PaliGemmaShape();
  explicit PaliGemmaShape(const SafetensorsFolder& tensors);

  std::string root;  // What LeRobot puts before every name, or empty.
  SiglipShape vision;
  StackShape backbone;
  AttentionGeometry heads;  // Of both the backbone and any expert.
  std::string projector;
  std::string table;
  int vocabulary = 0;
};

struct Pi05Shape : PaliGemmaShape {
  Pi05Shape();
  explicit Pi05Shape(const SafetensorsFolder& tensors);

  StackShape expert;
  std::string time_mlp;  // Before "_in" and "_out".
  int action_width = 0;  // With the padding.
};

}  // namespace sloop

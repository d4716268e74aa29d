#include "models/policy/stack_shape.h"

#include <fmt/core.h>

namespace sloop {

int weight_extent(const SafetensorsFolder& tensors, const std::string& module, size_t axis,
                  Config::Range range) {
  const std::string name = module + ".weight";
  const Shape& shape = tensors.find(name).shape;
  if (axis >= shape.size() || shape[axis] < range.least || shape[axis] > range.most) {
    tensors.refuse(name, fmt::format("must have a size from {} to {} on axis {}", range.least,
                                     range.most, axis));
  }
  return static_cast<int>(shape[axis]);
}

std::string StackShape::layer_prefix(int index) const {
  return fmt::format("{}layers.{}.", prefix, index);
}

// A layer counts if either of its ends is there, so that one missing tensor cannot shorten a stack.
StackShape read_stack(const SafetensorsFolder& tensors, const std::string& prefix, const char* up) {
  StackShape stack{.prefix = prefix};
  stack.hidden = weight_extent(tensors, stack.layer_prefix(0) + up, 1, kHiddenRange);
  stack.mlp_width = weight_extent(tensors, stack.layer_prefix(0) + up, 0, kMlpWidthRange);
  for (int index = 0; index < kLayerRange.most; ++index) {
    if (tensors.has(stack.layer_prefix(index) + up + ".weight") ||
        tensors.has(stack.layer_prefix(index) + "self_attn.k_proj.weight")) {
      stack.layers = index + 1;
    }
  }
  return stack;
}

RopeTable usual_rope_table(int head_size) {
  return read_rope_table({R"({"rope_theta": 10000})", "a policy"}, head_size,
                         RopeStyle::whole_head);
}

}  // namespace sloop

#include "models/blocks/block.h"

namespace sloop {

Norm load_norm(ModelBuilder& builder, const std::string& module, int size, NormStyle style) {
  std::vector<float> weight =
      builder.read(module + ".weight", {size}, {.mean = 1 - style.offset, .deviation = 0.1F});
  for (float& value : weight) {
    value += style.offset;
  }
  return {.weight = builder.constant(weight), .epsilon = style.epsilon};
}

void Projection::apply(Backend& backend, RowRole role, const Tensor& input,
                       const Tensor& output) const {
  backend.linear({.role = role,
                  .input = input,
                  .norm = norm,
                  .weight = weight,
                  .bias = bias,
                  .epilogue = epilogue,
                  .output = output});
}

}  // namespace sloop

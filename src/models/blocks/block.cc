#include "models/blocks/block.h"

#include "models/input_meter.h"

namespace sloop {

Norm load_norm(ModelBuilder& builder, const std::string& module, int size, NormStyle style) {
  std::vector<float> weight =
      builder.read(module + ".weight", {size}, {.mean = 1 - style.offset, .deviation = 0.1F});
  for (float& value : weight) {
    value += style.offset;
  }
  builder.note_norm(weight);
  return {.weight = builder.constant(weight), .epsilon = style.epsilon};
}

void Projection::apply(Backend& backend, RowRole role, const Tensor& input,
                       const Tensor& output) const {
  backend.linear({.role = role,
                  .input = input,
                  .norm = norm,
                  .weight = weight,
                  .bias = bias,
                  .gains = gains,
                  .epilogue = epilogue,
                  .output = output});
}

void Projection::apply(const Pass& pass, const Tensor& input, const Tensor& output) const {
  measure_input(pass, weight, norm, input);
  apply(pass.backend, pass.batch.shape.role, input, output);
}

void measure_input(const Pass& pass, const Matrix* matrix, const Norm& norm, const Tensor& input) {
  if (pass.meter != nullptr) {
    pass.meter->add(matrix, norm, input);
  }
}

}  // namespace sloop

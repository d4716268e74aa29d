#include "ops/reference/linear.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/reference/activations.h"
#include "weights/encodings/part_reader.h"
#include "weights/lattice/rows.h"
#include "weights/packing.h"

namespace sloop::reference {
namespace {

double dot(std::span<const float> weights, const double* input) {
  return std::inner_product(weights.begin(), weights.end(), input, 0.0);
}

double largest_magnitude(std::span<const double> values) {
  const auto [least, most] = std::ranges::minmax(values);
  return std::max({-least, most, 1e-30});
}

// Four significant bits, in steps of 2^-9 at least.
double nearest_e4m3(double value) {
  const double step = std::ldexp(1.0, std::max(std::ilogb(value), -6) - 3);
  return std::clamp(std::nearbyint(value / step) * step, -448.0, 448.0);
}

// Inputs in BF16 often fall on a tie, which FP32's product with the scale's inverse decides.
void round_row(const InputRounding& rounding, std::span<double> values) {
  const bool is_fp8 = rounding.precision == Precision::fp8;
  const auto largest = static_cast<float>(largest_magnitude(values));
  const float scale = rounding.scale > 0 ? rounding.scale : largest / (is_fp8 ? 448.0F : 127.0F);
  for (double& value : values) {
    const float place = static_cast<float>(value) * (1 / scale);
    value = scale * (is_fp8 ? nearest_e4m3(place) : std::nearbyint(place));
  }
}

std::vector<float> multiplied_row(const LinearInputs& op, int row) {
  std::vector<float> weights = resident_row(*op.weight, row);
  if (op.rounded && op.weight->format == WeightFormat::q4) {
    std::vector<double> wide(weights.begin(), weights.end());
    const auto scale = static_cast<float>(std::ldexp(1.0, std::ilogb(largest_magnitude(wide)) - 7));
    round_row({.precision = Precision::fp8, .scale = scale}, wide);
    std::ranges::copy(wide, weights.begin());
  }
  return weights;
}

}  // namespace

std::vector<float> resident_row(const MatrixSource& source, int row) {
  const RowPacker packer(source);
  std::vector<std::byte> packed(packer.row_bytes());
  packer.pack(row, 1, packed.data());
  std::vector<float> values(source.columns);
  if (is_lattice(source.format)) {
    lattice::unpack_row(source.format, lattice::resident_codebook(source), packed.data(), values);
  } else {
    unpack_row(source.format, packed.data(), values);
  }
  return values;
}

void normalize(const Norm& norm, std::span<double> values) {
  if (norm.weight == nullptr) {
    return;
  }
  if (norm.centered) {
    const double sum = std::accumulate(values.begin(), values.end(), 0.0);
    for (double& value : values) {
      value -= sum / static_cast<double>(values.size());
    }
  }
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  const double root = std::sqrt(squares / static_cast<double>(values.size()) + norm.epsilon);
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] *= norm.weight[index] / root;
    values[index] += norm.bias == nullptr ? 0 : norm.bias[index];
  }
}

std::vector<float> linear(const LinearInputs& op, std::span<const int> outputs) {
  const MatrixSource& weight = *op.weight;
  const size_t columns = weight.columns;
  const size_t rows = op.input.size() / columns;
  const int width = weight.gated ? weight.rows() / 2 : weight.rows();

  std::vector<double> input(op.input.begin(), op.input.end());
  for (size_t row = 0; row < rows; ++row) {
    const std::span<double> values = std::span(input).subspan(row * columns, columns);
    normalize(op.norm, values);
    if (op.rounded) {
      round_row(weight.input_rounding, values);
    }
  }

  std::vector<float> result(rows * outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const int output = outputs[index];
    const std::vector<float> weights = multiplied_row(op, output);
    const std::vector<float> up_weights =
        weight.gated ? multiplied_row(op, width + output) : std::vector<float>();
    for (size_t row = 0; row < rows; ++row) {
      const auto biased = [&](const std::vector<float>& matrix_row, int place) {
        return dot(matrix_row, &input[row * columns]) + (op.bias.empty() ? 0 : op.bias[place]);
      };
      double value = biased(weights, output);
      value *= op.gains.empty() ? 1 : op.gains[output];
      if (op.epilogue == Epilogue::add) {
        value += op.residual[row * width + output];
      } else if (op.epilogue == Epilogue::silu_gate) {
        value = silu(value) * biased(up_weights, width + output);
      } else if (op.epilogue == Epilogue::silu) {
        value = silu(value);
      } else if (op.epilogue == Epilogue::relu) {
        value = std::max(value, 0.0);
      } else if (op.epilogue == Epilogue::relu_squared) {
        value *= std::max(value, 0.0);
      } else if (op.epilogue == Epilogue::gelu) {
        value = gelu(value);
      } else if (op.epilogue == Epilogue::gelu_tanh) {
        value = gelu_tanh(value);
      } else if (op.epilogue == Epilogue::gelu_gate) {
        value = gelu_tanh(value) * biased(up_weights, width + output);
      }
      result[row * outputs.size() + index] = static_cast<float>(value);
    }
  }
  return result;
}

}  // namespace sloop::reference

#include "ops/reference/linear.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "weights/encodings/part_reader.h"
#include "weights/packing.h"

namespace sloop::reference {
namespace {

double dot(std::span<const float> weights, const double* input) {
  return std::inner_product(weights.begin(), weights.end(), input, 0.0);
}

double gelu_tanh(double value) {
  const double cubic = value + 0.044715 * value * value * value;
  return value * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * cubic)) / 2;
}

}  // namespace

std::vector<float> resident_row(const MatrixSource& source, int row) {
  const RowPacker packer(source);
  std::vector<std::byte> packed(packer.row_bytes());
  packer.pack(row, 1, packed.data());
  std::vector<float> values(source.columns);
  unpack_row(source.format, packed.data(), values);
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
    normalize(op.norm, std::span(input).subspan(row * columns, columns));
  }

  std::vector<float> result(rows * outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const int output = outputs[index];
    const std::vector<float> weights = resident_row(weight, output);
    const std::vector<float> up_weights =
        weight.gated ? resident_row(weight, width + output) : std::vector<float>();
    for (size_t row = 0; row < rows; ++row) {
      const auto biased = [&](const std::vector<float>& matrix_row, int place) {
        return dot(matrix_row, &input[row * columns]) + (op.bias.empty() ? 0 : op.bias[place]);
      };
      double value = biased(weights, output);
      value *= op.gains.empty() ? 1 : op.gains[output];
      if (op.epilogue == Epilogue::add) {
        value += op.residual[row * width + output];
      } else if (op.epilogue == Epilogue::silu_gate) {
        value = value / (1 + std::exp(-value)) * biased(up_weights, width + output);
      } else if (op.epilogue == Epilogue::silu) {
        value /= 1 + std::exp(-value);
      } else if (op.epilogue == Epilogue::relu) {
        value = std::max(value, 0.0);
      } else if (op.epilogue == Epilogue::gelu) {
        value *= (1 + std::erf(value / std::numbers::sqrt2)) / 2;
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

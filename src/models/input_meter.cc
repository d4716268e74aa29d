#include "models/input_meter.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "base/error.h"

namespace sloop {

void InputMeter::add(const Matrix* matrix, const Norm& norm, const Tensor& input) {
  if (matrix == nullptr || input.rows == 0) {
    return;
  }
  const size_t columns = input.columns;
  const size_t element_bytes = scalar_bytes(input.type);
  std::vector<std::byte> bytes(((input.rows - 1) * input.stride + columns) * element_bytes);
  backend_.download(bytes, input.data);
  std::vector<float> gains(columns, 1);
  if (norm.weight != nullptr) {
    backend_.download(std::as_writable_bytes(std::span(gains)), norm.weight);
  }

  std::vector<double>& squares = squares_.try_emplace(matrix, columns).first->second;
  std::vector<float> values(columns);
  for (int row = 0; row < input.rows; ++row) {
    load_scalars(&bytes[row * input.stride * element_bytes], input.type, values);
    double scale = 1;  // Squared.
    if (norm.weight != nullptr) {
      const double sum = std::transform_reduce(values.begin(), values.end(), values.begin(), 0.0);
      scale = 1 / (sum / static_cast<double>(columns) + norm.epsilon);
    }
    for (size_t column = 0; column < columns; ++column) {
      const double value = values[column] * gains[column];
      squares[column] += scale * value * value;
    }
  }
}

std::vector<float> InputMeter::importance(const Matrix* matrix) const {
  const auto found = squares_.find(matrix);
  if (found == squares_.end()) {
    return {};
  }
  std::vector<double> sorted = found->second;
  if (!std::ranges::all_of(sorted, [](double square) { return std::isfinite(square); })) {
    fail("the calibration text gave activations that are not finite numbers");
  }
  std::ranges::sort(sorted);
  const double median = sorted[sorted.size() / 2];
  if (median == 0) {
    return {};
  }
  // Relative to the median. A column that this text left quiet may be loud in another.
  constexpr double kFloor = 0.1;
  constexpr double kCeiling = 1e12;
  std::vector<float> importance;
  for (const double square : found->second) {
    importance.push_back(static_cast<float>(kFloor + std::min(square / median, kCeiling)));
  }
  return importance;
}

}  // namespace sloop

#include "ops/reference/encoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>

#include "ops/reference/linear.h"

namespace sloop::reference {
namespace {

std::optional<double> tap_value(const GatherRows& op, int64_t row, int tap, int column) {
  const int32_t index = op.indices.at(row, tap);
  if (index < 0) {
    return std::nullopt;
  }
  const double weight = op.weights == nullptr ? 1 : op.weights[row * op.indices.taps + tap];
  return weight * op.source.row<float>(index)[column];
}

double gathered(const GatherRows& op, int row, int column) {
  if (op.mode == Gather::join) {
    return tap_value(op, row, column / op.source.columns, column % op.source.columns).value_or(0);
  }
  std::optional<double> sum;
  for (int tap = 0; tap < op.indices.taps; ++tap) {
    if (const std::optional<double> value = tap_value(op, row, tap, column)) {
      sum = sum.value_or(0) + *value;
    }
  }
  const double before = op.output.row<float>(row)[column];
  return op.mode == Gather::add ? before + sum.value_or(0) : sum.value_or(before);
}

}  // namespace

std::vector<float> normalize(const Normalize& op) {
  const int width = op.input.columns;
  std::vector<float> result;
  for (int row = 0; row < op.input.rows; ++row) {
    std::vector<double> values(op.input.row<float>(row), op.input.row<float>(row) + width);
    normalize(op.norm, values);
    result.insert(result.end(), values.begin(), values.end());
  }
  return result;
}

std::vector<float> gather_rows(const GatherRows& op) {
  std::vector<float> result;
  for (int row = 0; row < op.output.rows; ++row) {
    for (int column = 0; column < op.output.columns; ++column) {
      result.push_back(static_cast<float>(gathered(op, row, column)));
    }
  }
  return result;
}

std::vector<float> multiply_add(const MultiplyAdd& op) {
  std::vector<float> result;
  for (int row = 0; row < op.output.rows; ++row) {
    for (int column = 0; column < op.output.columns; ++column) {
      const auto value = [&](const Tensor& operand, double absent) {
        return operand.data == nullptr ? absent : operand.row<float>(row % operand.rows)[column];
      };
      const double sum = value(op.input, 0) * value(op.factors, 1) + value(op.addend, 0);
      result.push_back(static_cast<float>(op.sine ? std::sin(sum) : sum));
    }
  }
  return result;
}

std::vector<float> pool(const Pool& op) {
  std::vector<float> result;
  for (const RowRange& range : std::span(op.ranges, op.output.rows)) {
    for (int column = 0; column < op.input.columns; ++column) {
      std::vector<double> values(range.count);
      for (int row = 0; row < range.count; ++row) {
        values[row] = op.input.row<float>(range.first + row)[column];
      }
      const double mean = std::accumulate(values.begin(), values.end(), 0.0) / range.count;
      result.push_back(
          static_cast<float>(op.reduction == Reduction::max ? std::ranges::max(values) : mean));
    }
  }
  return result;
}

}  // namespace sloop::reference

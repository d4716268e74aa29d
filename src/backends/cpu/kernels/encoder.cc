#include <algorithm>
#include <cmath>
#include <span>

#include "backends/cpu/kernels/kernels.h"

SLOOP_BEGIN_KERNELS
namespace {

void normalize_row(const Norm& norm, const float* input, int width, float* output) {
  const NormalizedRow row(norm, input, width);
  for (int column = 0; column < width; column += kLanes) {
    store(row.at(column), output + column, width - column);
  }
}

void gather_row(const GatherRows& op, int64_t row) {
  const int width = op.source.columns;
  const bool joins = op.mode == Gather::join;
  bool adds = op.mode == Gather::add;
  for (int tap = 0; tap < op.indices.taps; ++tap) {
    float* output = op.output.row<float>(row) + (joins ? tap * width : 0);
    const int32_t index = op.indices.at(row, tap);
    if (index < 0) {
      std::fill_n(output, joins ? width : 0, 0.0F);
      continue;
    }
    const float* source = op.source.row<float>(index);
    const Floats weight =
        broadcast(op.weights == nullptr ? 1 : op.weights[row * op.indices.taps + tap]);
    for (int column = 0; column < width; column += kLanes) {
      const int count = width - column;
      const Floats before = adds ? load(output + column, count) : Floats{};
      store(multiply_add(weight, load(source + column, count), before), output + column, count);
    }
    adds = !joins;
  }
}

void multiply_row(const MultiplyAdd& op, int64_t row) {
  const int width = op.output.columns;
  for (int column = 0; column < width; column += kLanes) {
    const int count = width - column;
    const auto values = [&](const Tensor& operand, float absent) {
      return operand.data == nullptr
                 ? broadcast(absent)
                 : load(operand.row<float>(MultiplyAdd::row_of(operand, row)) + column, count);
    };
    store(multiply_add(values(op.input, 0), values(op.factors, 1), values(op.addend, 0)),
          op.output.row<float>(row) + column, count);
  }
  if (op.sine) {
    for (float& value : std::span(op.output.row<float>(row), width)) {
      value = std::sin(value);
    }
  }
}

void pool_range(const Pool& op, int index) {
  const RowRange range = op.ranges[index];
  const int width = op.input.columns;
  const bool averages = op.reduction == Reduction::mean;
  float* output = op.output.row<float>(index);
  std::copy_n(op.input.row<float>(range.first), width, output);
  for (int row = 1; row < range.count; ++row) {
    const float* input = op.input.row<float>(range.first + row);
    for (int column = 0; column < width; column += kLanes) {
      const int count = width - column;
      const Floats before = load(output + column, count);
      const Floats values = load(input + column, count);
      store(averages ? before + values : max(before, values), output + column, count);
    }
  }
  for (int column = 0; averages && column < width; ++column) {
    output[column] /= static_cast<float>(range.count);
  }
}

}  // namespace

void normalize(ThreadPool& pool, const Normalize& op) {
  pool.for_each(op.input.rows, [&](int row) {
    normalize_row(op.norm, op.input.row<float>(row), op.input.columns, op.output.row<float>(row));
  });
}

void gather_rows(ThreadPool& pool, const GatherRows& op) {
  pool.for_each(op.output.rows, [&](int row) { gather_row(op, row); });
}

void multiply_rows(ThreadPool& pool, const MultiplyAdd& op) {
  pool.for_each(op.output.rows, [&](int row) { multiply_row(op, row); });
}

void pool_rows(ThreadPool& pool, const Pool& op) {
  pool.for_each(op.output.rows, [&](int index) { pool_range(op, index); });
}

SLOOP_END_KERNELS

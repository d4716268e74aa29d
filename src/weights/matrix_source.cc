#include "weights/matrix_source.h"

#include "base/error.h"

namespace sloop {

MatrixPart MatrixPart::slice(int first, int count) const {
  if (first < 0 || count < 0 || count > rows - first) {
    fail("{} rows from row {} are outside a tensor of {} rows", count, first, rows);
  }
  MatrixPart part = *this;
  part.rows = count;
  if (row_order.empty()) {
    part.first_row += first;
  } else {
    part.row_order.assign(row_order.begin() + first, row_order.begin() + first + count);
  }
  return part;
}

int MatrixSource::rows() const {
  int total = 0;
  for (const MatrixPart& part : parts) {
    total += part.rows;
  }
  return total;
}

void MatrixSource::read_row(int row, std::span<float> values) const {
  int part_row = row;
  for (const MatrixPart& part : parts) {
    if (part_row >= part.rows) {
      part_row -= part.rows;
      continue;
    }
    const int64_t first = int64_t{part.stored_row(part_row)} * columns;
    if (part.data != nullptr) {
      const auto* bytes = static_cast<const std::byte*>(part.data);
      load_scalars(bytes + first * scalar_bytes(part.type), part.type, values.first(columns));
      return;
    }
    for (int column = 0; column < columns; ++column) {
      values[column] = random_weight(part.seed, part.deviation, first + column);
    }
    return;
  }
  fail("row {} is outside a matrix of {} rows", row, rows());
}

}  // namespace sloop

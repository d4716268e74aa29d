#include "weights/matrix_source.h"

#include "base/error.h"

namespace sloop {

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
    const int64_t first = int64_t{part_row} * columns;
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

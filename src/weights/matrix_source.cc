#include "weights/matrix_source.h"

#include "base/error.h"
#include "weights/encodings/part_reader.h"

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
    if (part_row < part.rows) {
      PartReader(part, columns).read(part_row, values);
      return;
    }
    part_row -= part.rows;
  }
  fail("row {} is outside a matrix of {} rows", row, rows());
}

}  // namespace sloop

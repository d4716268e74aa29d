#pragma once

// A matrix's rows in the packed form of its format, which formats/packed.h describes.

#include <cstddef>
#include <span>
#include <vector>

#include "weights/formats/packed.h"
#include "weights/matrix_source.h"
#include "weights/stored_formats.h"

namespace sloop {

// Prepares a source once, so that many threads can then pack its rows. The source must outlive it.
class RowPacker {
 public:
  // Consecutive rows of one part.
  struct Run {
    const MatrixPart* part;
    int first;  // In the part.
    int rows;
    bool held;  // By the format. If not, the rows are rounded to it.
  };

  // Fails if the format neither holds every part nor has a quantiser.
  explicit RowPacker(const MatrixSource& source);

  [[nodiscard]] size_t row_bytes() const { return row_bytes_; }
  // For whole blocks, and all ones if the source has none.
  [[nodiscard]] std::span<const float> importance() const { return importance_; }

  // Rows are counted from the top of the stack.
  [[nodiscard]] std::vector<Run> runs(int first, int count) const;
  // `packed` must be aligned to four bytes.
  void pack(const Run& run, std::byte* packed) const;
  void pack(int first, int count, std::byte* packed) const;

 private:
  const MatrixSource& source_;
  size_t row_bytes_;
  std::vector<float> importance_;
  std::vector<int> first_rows_;  // Of each part, and then the number of rows.
  std::vector<bool> held_;
};

}  // namespace sloop

#pragma once

// The ops that encoders need beside Linear and Attention. Each works row by row, or range by range,
// so no result depends on the rest of its batch.

#include <cstddef>
#include <cstdint>

#include "base/tensor.h"
#include "ops/batch.h"
#include "ops/linear.h"

namespace sloop {

// output[r] = norm(input[r]). A norm that follows a residual sum comes after Epilogue::add.
struct Normalize {
  Tensor input;  // Activations.
  Norm norm;
  Tensor output;  // Of the same shape. It may be the input.
};

// Row numbers in back-end memory, `taps` for each row of an output. A negative one names no row.
struct RowIndices {
  const int32_t* data = nullptr;
  int taps = 1;
  int stride = taps;  // Elements from one row's indices to the next's.

  // One of the three positions of each row.
  static RowIndices positions(const Batch& batch, int axis) {
    const auto* words = reinterpret_cast<const int32_t*>(batch.rows);
    return {.data = words + offsetof(Row, positions) / sizeof(int32_t) + axis,
            .stride = sizeof(Row) / sizeof(int32_t)};
  }

  [[nodiscard]] SLOOP_HOST_DEVICE int32_t at(int64_t row, int tap) const {
    return data[row * stride + tap];
  }
};

enum class Gather : uint8_t {
  sum,   // output = the sum of the taps. A row without any is left as it was.
  add,   // output += that sum
  join,  // output = the taps side by side, with zeros for those that are missing
};

// Tap t of output row r is weights[r][t] * source[indices[r][t]].
//
// Sums look up learned positions, resample their table, or put media among a prompt's embeddings.
// Joins merge neighbouring patches, or lay out the windows of a convolution for a Linear.
struct GatherRows {
  Tensor source;  // Activations, or F32 with any stride.
  RowIndices indices;
  const float* weights = nullptr;  // [output.rows, taps] in back-end memory. Null: ones.
  Gather mode = Gather::sum;
  Tensor output;  // Activations, apart from the source. A join is `taps` times as wide as that.
};

// output = input * factors + addend, element by element.
//
// Each tensor is activations, or F32 with any stride, and any may be the output. One that has a
// single row gives it to every row.
struct MultiplyAdd {
  Tensor input;
  Tensor factors;  // Without data: ones.
  Tensor addend;   // Without data: zeros.
  Tensor output;
  bool sine = false;  // The output is the sine of that.

  [[nodiscard]] SLOOP_HOST_DEVICE static int64_t row_of(const Tensor& operand, int64_t row) {
    return operand.rows == 1 ? 0 : row;
  }
};

struct RowRange {
  int32_t first = 0;
  int32_t count = 0;  // At least 1.
};

enum class Reduction : uint8_t { mean, max };

// output[i] = the mean or maximum, column by column, of the input's rows in ranges[i].
struct Pool {
  Tensor input;                      // Activations.
  const RowRange* ranges = nullptr;  // [output.rows] in back-end memory.
  Reduction reduction = Reduction::mean;
  Tensor output;  // Activations or F32, apart from the input.
};

}  // namespace sloop

#pragma once

// Rows of NVFP4, MXFP4 and FP8. Rows are counted as they are stored.

#include <cstddef>
#include <span>

#include "weights/matrix_source.h"

namespace sloop {

// A row has as many columns as `values`.
void read_small_floats(const MatrixPart& part, int row, std::span<float> values);

// As a packed row of fp4, or of fp8 if its scales fit that format.
void pack_small_floats(const MatrixPart& part, int row, int columns, std::byte* packed);

}  // namespace sloop

#pragma once

// Which resident formats keep the values that a checkpoint stores.

#include <vector>

#include "weights/matrix_source.h"

namespace sloop {

// Whether a part's codes go into the format as they are. If not, they are decoded and rounded.
bool holds(WeightFormat format, const MatrixPart& part, int columns);

// The smallest format that keeps every part's values: one that holds them, or else a plain one.
WeightFormat stored_format(const MatrixSource& source);

// A source that is not gated, as "bands": runs of its parts, from the top, each in its stored
// format.
std::vector<MatrixSource> stored_bands(MatrixSource source);

}  // namespace sloop

#pragma once

#include <vector>

#include "weights/matrix_source.h"

namespace sloop {

// The sums of a matrix's squared weights. They do not depend on the machine or on its cores.
struct Magnitudes {
  std::vector<float> rows;
  std::vector<float> columns;
};

// Reads every weight.
Magnitudes measure_magnitudes(const MatrixPart& part, int columns);

}  // namespace sloop

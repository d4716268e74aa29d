#pragma once

// What a matrix is in its checkpoint, for a person to read.

#include <string>

#include "weights/matrix_source.h"

namespace sloop {

// Such as "BF16", "Q4_K" or "GPTQ INT4".
std::string stored_type_name(const MatrixPart& part);

// With its scales and zeros.
double stored_bits_per_weight(const MatrixPart& part);

}  // namespace sloop

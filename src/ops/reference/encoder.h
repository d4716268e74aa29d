#pragma once

#include <vector>

#include "ops/encoder.h"

namespace sloop::reference {

// Every pointer is into host memory, and every tensor is F32. Each returns its op's output, densely
// packed, and writes nothing.
std::vector<float> normalize(const Normalize& op);
std::vector<float> gather_rows(const GatherRows& op);
std::vector<float> multiply_add(const MultiplyAdd& op);
std::vector<float> pool(const Pool& op);

}  // namespace sloop::reference

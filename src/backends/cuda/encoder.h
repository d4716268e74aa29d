#pragma once

#include "backends/cuda/context.h"
#include "ops/encoder.h"

namespace sloop::cuda {

void normalize(const Context& context, const Normalize& op);
void gather_rows(const Context& context, const GatherRows& op);
void multiply_add(const Context& context, const MultiplyAdd& op);
void pool(const Context& context, const Pool& op);

}  // namespace sloop::cuda

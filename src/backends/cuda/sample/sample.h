#pragma once

#include <cstddef>

#include "backends/cuda/context.h"
#include "ops/sample.h"

namespace sloop::cuda {

size_t sample_scratch_bytes(int vocabulary, const BatchLimits& limits);
void sample(const Context& context, const Sample& op);

}  // namespace sloop::cuda

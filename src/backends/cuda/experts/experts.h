#pragma once

#include "backends/cuda/context.h"

namespace sloop::cuda {

size_t experts_scratch_bytes(const ExpertsGeometry& geometry, const BatchLimits& limits);
void experts(const Context& context, const Experts& op);

}  // namespace sloop::cuda

#pragma once

#include "backends/cuda/context.h"
#include "ops/patches.h"

namespace sloop::cuda {

void cut_patches(const Context& context, const CutPatches& op);

}  // namespace sloop::cuda

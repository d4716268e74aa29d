#pragma once

#include "backends/cuda/context.h"
#include "ops/logprobs.h"

namespace sloop::cuda {

void add_bias(const Context& context, const AddBias& op);
void logprobs(const Context& context, const Logprobs& op);

}  // namespace sloop::cuda

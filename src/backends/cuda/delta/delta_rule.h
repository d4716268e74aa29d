#pragma once

#include <cstddef>

#include "backends/cuda/context.h"
#include "ops/delta_rule.h"

namespace sloop::cuda {

size_t delta_state_bytes(const DeltaGeometry& geometry);
size_t delta_log_bytes(const DeltaGeometry& geometry);
size_t delta_scratch_bytes(const DeltaGeometry& geometry, const BatchLimits& limits);
void delta_rule(const Context& context, const DeltaRule& op);
void commit_delta(const Context& context, const CommitDelta& op);

}  // namespace sloop::cuda

#pragma once

#include "engine/memory_plan.h"

namespace sloop {

// What plan_memory() would take for a context that is stated, whether or not it fits.
MemoryPlan estimate_memory(const Model& model, EngineOptions options);

}  // namespace sloop

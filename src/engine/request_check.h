#pragma once

#include <cstdint>
#include <span>

#include "engine/memory_plan.h"
#include "engine/request.h"

namespace sloop {

// Each throws a Refusal for what could not run. They need only the plan's options, so they can come
// before the slow load.
void check_tokens(std::span<const int32_t> tokens, int vocabulary);
void check_prompt(std::span<const int32_t> prompt, const Model& model,
                  const EngineOptions& options);
void check_request(const Request& request, const Model& model, const EngineOptions& options);

}  // namespace sloop

#pragma once

// How pi0.5 and pi0-FAST write a task and a state.

#include <span>
#include <string>
#include <string_view>

#include "tasks/policy/contract.h"

namespace sloop {

inline constexpr const char* kPaliGemmaTokenizer = "google/paligemma-3b-pt-224";

std::string clean_task(std::string_view task);

// Up to and including the line break. The state is normalised.
std::string task_and_state(std::string_view task, std::span<const double> state,
                           const Contract& contract);

}  // namespace sloop

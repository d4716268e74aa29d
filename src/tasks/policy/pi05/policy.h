#pragma once

#include "tasks/policy/family.h"

namespace sloop {

// openpi's training writes no config, so an empty one counts.
bool is_pi05(const Config& config);
std::unique_ptr<Policy> open_pi05(PolicySource source);

}  // namespace sloop

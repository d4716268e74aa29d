#pragma once

#include "tasks/policy/family.h"

namespace sloop {

bool is_pi0_fast(const Config& config);
std::unique_ptr<Policy> open_pi0_fast(PolicySource source);

}  // namespace sloop

#pragma once

#include "tasks/policy/family.h"

namespace sloop {

// Other releases of GR00T count, so that they are refused by name.
bool is_groot(const Config& config);
std::unique_ptr<Policy> open_groot(PolicySource source);

}  // namespace sloop

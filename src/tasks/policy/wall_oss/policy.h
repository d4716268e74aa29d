#pragma once

#include <memory>

#include "tasks/policy/family.h"

namespace sloop {

// The older WALL-OSS too, which opening then refuses.
bool is_wall_oss(const Config& config);
std::unique_ptr<Policy> open_wall_oss(PolicySource source);

}  // namespace sloop

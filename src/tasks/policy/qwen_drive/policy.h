#pragma once

#include <memory>

#include "tasks/policy/family.h"

namespace sloop {

bool is_qwen_drive(const Config& config);
std::unique_ptr<Policy> open_qwen_drive(PolicySource source);

}  // namespace sloop

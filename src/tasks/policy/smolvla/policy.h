#pragma once

#include "tasks/policy/family.h"

namespace sloop {

bool is_smolvla(const Config& config);
std::unique_ptr<Policy> open_smolvla(PolicySource source);

}  // namespace sloop

#pragma once

#include <string_view>

#include "tasks/policy/contract.h"

namespace sloop {

// Fails if a flag was given that the family of this built-in shape would ignore.
void check_family_flags(std::string_view shape, const ContractOptions& options);

}  // namespace sloop

#pragma once

#include <string>

#include "chat/grammar/rules.h"
#include "chat/grammar/schema.h"

namespace sloop {

// An expression for the schema's numbers, or its integers. Fails and names a keyword.
std::string number_rule(Rules& rules, const jinja::Value& schema, bool integer);

}  // namespace sloop

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/grammar/rules.h"

namespace sloop {

// The pattern of a "format". Any other is only a description, as JSON Schema has it.
std::optional<std::string> pattern_of_format(std::string_view format);

// An expression for texts in which the pattern is found. They have no quotation mark, backslash or
// line break, so they are the same in every notation. `end_mark` is what ends the text, if no
// quotation mark does.
std::string pattern_rule(Rules& rules, std::string_view pattern, std::string_view end_mark);

}  // namespace sloop

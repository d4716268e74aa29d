#pragma once

#include <string>
#include <string_view>

#include "chat/grammar/notation.h"
#include "chat/grammar/rules.h"
#include "chat/grammar/schema.h"

namespace sloop {

// An expression for the schema's strings. Fails and names a keyword.
std::string string_rule(Rules& rules, const jinja::Value& schema, const StringSyntax& syntax);

// A string's text with its quotes.
std::string spell_string(std::string_view text, const StringSyntax& syntax);

}  // namespace sloop

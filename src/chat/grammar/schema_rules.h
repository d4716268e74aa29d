#pragma once

#include <cstdint>
#include <string>

#include "chat/grammar/notation.h"
#include "chat/grammar/rules.h"
#include "chat/grammar/schema.h"

namespace sloop {

struct SchemaUse {
  Notation notation = kJsonNotation;
  bool is_arguments = false;  // The value is a call's outermost object.
  bool is_strict = true;      // If not, a keyword that cannot be enforced is passed over.
};

// Returns an expression for values that fit the schema: not for all of them, since properties come
// in the schema's order, and an object that declares some has no others. An error names the
// keyword at fault and where it is.
std::string schema_rule(Rules& rules, const jinja::Value& schema, const SchemaUse& use);

}  // namespace sloop

#pragma once

// What "allOf", "oneOf" and their like need before a grammar can spell them.

#include <optional>
#include <string_view>

#include "chat/grammar/schema.h"

namespace sloop {

// Whether the keyword limits values. The rest describe them.
bool is_constraint(std::string_view name);
// A keyword of the schema that no grammar here enforces.
std::optional<std::string_view> find_unenforced(const jinja::Value& schema);

jinja::Value without_keyword(const jinja::Value& schema, std::string_view name);
// One schema for the values that fit both. It fails, naming a keyword, where there is none such.
jinja::Value intersect(const jinja::Value& first, const jinja::Value& second);

// Whether it is plain that no value fits both: by their types, their constants, or those of a
// property that both require.
bool exclude_each_other(const SchemaDocument& document, const jinja::Value& first,
                        const jinja::Value& second);

}  // namespace sloop

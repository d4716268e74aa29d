#include "chat/grammar/schema_logic.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"

namespace sloop {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

constexpr auto kEnforced = std::to_array<std::string_view>({"$ref",
                                                            "allOf",
                                                            "anyOf",
                                                            "oneOf",
                                                            "type",
                                                            "const",
                                                            "enum",
                                                            "properties",
                                                            "required",
                                                            "additionalProperties",
                                                            "propertyNames",
                                                            "minProperties",
                                                            "maxProperties",
                                                            "items",
                                                            "prefixItems",
                                                            "additionalItems",
                                                            "minItems",
                                                            "maxItems",
                                                            "minLength",
                                                            "maxLength",
                                                            "pattern",
                                                            "format",
                                                            "minimum",
                                                            "maximum",
                                                            "exclusiveMinimum",
                                                            "exclusiveMaximum",
                                                            "multipleOf"});

constexpr auto kUnenforced = std::to_array<std::string_view>(
    {"not", "if", "contains", "uniqueItems", "patternProperties", "dependencies",
     "dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties",
     "$dynamicRef", "$recursiveRef"});

Value both(const Value& first, const Value& second) {
  Dict schema;
  schema.set("allOf", List{{first, second}});
  return schema;
}

// What "additionalProperties" says of a property that only the other schema declares.
void add_properties(const Value& from, const Value& other, Dict& properties) {
  const Value* own = keyword(from, "properties");
  if (own == nullptr) {
    return;
  }
  const Value* declared = keyword(other, "properties");
  for (const auto& [name, schema] : own->dict().entries()) {
    const Value* more = declared != nullptr ? declared->dict().find(name) : nullptr;
    more = more != nullptr ? more : keyword(other, "additionalProperties");
    if (properties.find(name) == nullptr) {
      const bool is_banned = more != nullptr && more->is<bool>() && !more->truthy();
      properties.set(name, more == nullptr ? schema : is_banned ? *more : both(schema, *more));
    }
  }
}

Value intersect_keyword(std::string_view name, const Value& first, const Value& second) {
  if (name == "required" || name == "allOf") {
    return jinja::add(first, second);
  }
  if (name == "items" || name == "additionalProperties" || name == "propertyNames") {
    return both(first, second);
  }
  if (name.starts_with("min") || name == "exclusiveMinimum") {
    return first.number() > second.number() ? first : second;
  }
  if (name.starts_with("max") || name == "exclusiveMaximum") {
    return first.number() < second.number() ? first : second;
  }
  if (!jinja::equal(first, second)) {
    fail("two different \"{}\" cannot be enforced together", name);
  }
  return first;
}

std::span<const Value> constants_of(const Value& schema) {
  const Value* constant = keyword(schema, "const");
  return constant != nullptr ? std::span(constant, 1) : keyword_items(schema, "enum");
}

bool has_item(std::span<const Value> items, const Value& wanted) {
  jinja::spend(items.size());
  return std::ranges::any_of(items, [&](const Value& item) { return jinja::equal(item, wanted); });
}

bool differ_at_a_glance(const SchemaDocument& document, const Value& first, const Value& second) {
  const std::span<const Value> ours = constants_of(document.follow(first));
  const std::span<const Value> theirs = constants_of(document.follow(second));
  return (document.types_of(first) & document.types_of(second)) == 0 ||
         (!ours.empty() && !theirs.empty() &&
          std::ranges::none_of(ours, [&](const Value& value) { return has_item(theirs, value); }));
}

const Value* property_of(const Value& schema, const Value& name) {
  const Value* properties = keyword(schema, "properties");
  return properties != nullptr ? properties->dict().find(name) : nullptr;
}

// Whether `first` requires a property that `second` forbids, or holds to other values.
bool requires_what_differs(const SchemaDocument& document, const Value& first,
                           const Value& second) {
  const Value* others = keyword(second, "additionalProperties");
  const bool is_closed = others != nullptr && others->is<bool>() && !others->truthy();
  return std::ranges::any_of(keyword_items(first, "required"), [&](const Value& name) {
    const Value* ours = property_of(first, name);
    const Value* theirs = property_of(second, name);
    return theirs == nullptr ? is_closed
                             : ours != nullptr && differ_at_a_glance(document, *ours, *theirs);
  });
}

}  // namespace

bool is_constraint(std::string_view name) {
  return std::ranges::count(kEnforced, name) + std::ranges::count(kUnenforced, name) > 0;
}

std::optional<std::string_view> find_unenforced(const Value& schema) {
  for (const std::string_view name : kUnenforced) {
    const Value* value = keyword(schema, name);
    if (value != nullptr && (name != "uniqueItems" || value->truthy())) {
      return name;
    }
  }
  return std::nullopt;
}

Value without_keyword(const Value& schema, std::string_view name) {
  Dict rest;
  for (const auto& [key, value] : schema.dict().entries()) {
    const std::string_view other = key.string().view();
    if (other != name && is_constraint(other) && keyword(schema, other) != nullptr) {
      rest.set(key, value);
    }
  }
  return rest;
}

Value intersect(const Value& first, const Value& second) {
  if (first.is<bool>() || second.is<bool>()) {
    const bool first_decides = first.is<bool>() ? !first.truthy() : second.truthy();
    return first_decides ? first : second;
  }
  if ((keyword(first, "prefixItems") != nullptr && keyword(second, "items") != nullptr) ||
      (keyword(second, "prefixItems") != nullptr && keyword(first, "items") != nullptr)) {
    fail(R"("prefixItems" and "items" cannot be enforced from two schemas)");
  }
  Dict merged = without_keyword(first, "properties").dict();
  List later;  // Those that wait until the first schema's own has been resolved.
  const Value rest = without_keyword(second, "properties");
  for (const auto& [key, value] : rest.dict().entries()) {
    const std::string_view name = key.string().view();
    const Value* own = keyword(first, name);
    if (own == nullptr) {
      merged.set(key, value);
    } else if (name == "type") {
      merged.set(key, names_of_types(declared_types(first) & declared_types(second)));
    } else if (name == "$ref") {
      Dict reference;
      reference.set(key, value);
      later.items.emplace_back(std::move(reference));
    } else {
      merged.set(key, intersect_keyword(name, *own, value));
    }
  }
  if (!later.items.empty()) {
    const Value* parts = merged.find("allOf");
    merged.set("allOf", parts != nullptr ? jinja::add(*parts, later) : later);
  }
  Dict properties;
  add_properties(first, second, properties);
  add_properties(second, first, properties);
  if (!properties.entries().empty()) {
    merged.set("properties", std::move(properties));
  }
  return merged;
}

bool exclude_each_other(const SchemaDocument& document, const Value& first, const Value& second) {
  if (differ_at_a_glance(document, first, second)) {
    return true;
  }
  const Value& ours = document.follow(first);
  const Value& theirs = document.follow(second);
  return (document.types_of(first) & document.types_of(second)) == kObjectType &&
         (requires_what_differs(document, ours, theirs) ||
          requires_what_differs(document, theirs, ours));
}

}  // namespace sloop

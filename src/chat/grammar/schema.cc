#include "chat/grammar/schema.h"

#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace sloop {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::String;
using jinja::Value;

// References can form cycles, and fan out.
constexpr int kMaxVisits = 512;

constexpr std::array<std::pair<std::string_view, JsonTypes>, 7> kTypeNames = {
    {{"null", kNullType},
     {"boolean", kBooleanType},
     {"integer", kIntegerType},
     {"number", kNumberType},
     {"string", kStringType},
     {"array", kArrayType},
     {"object", kObjectType}}};

JsonTypes type_named(const Value& name) {
  if (name.is<String>()) {
    // Clients written for Gemini send capitals.
    const String lower = jinja::change_case(name.string(), jinja::LetterCase::lower);
    for (const auto& [known, type] : kTypeNames) {
      if (lower.view() == known) {
        return type;
      }
    }
  }
  return 0;
}

// One step of a JSON Pointer in a URI's fragment.
std::string unescape_step(std::string_view step) {
  std::string key;
  while (!step.empty()) {
    uint8_t byte = 0;
    size_t size = 1;
    if (step.starts_with("~0") || step.starts_with("~1")) {
      byte = step[1] == '0' ? '~' : '/';
      size = 2;
    } else if (step.size() >= 3 && step[0] == '%' &&
               std::from_chars(&step[1], &step[1] + 2, byte, 16).ptr == &step[1] + 2) {
      size = 3;
    } else {
      byte = step[0];
    }
    key += static_cast<char>(byte);
    step.remove_prefix(size);
  }
  return key;
}

const Value* child_of(const Value& parent, const std::string& key) {
  const auto* list = parent.get_if<List>();
  if (list == nullptr) {
    return keyword(parent, key);
  }
  size_t index = list->items.size();
  std::from_chars(key.data(), key.data() + key.size(), index);
  return index < list->items.size() ? &list->items[index] : nullptr;
}

}  // namespace

const Value* keyword(const Value& schema, std::string_view name) {
  const Value* value = schema.is<Dict>() ? schema.dict().find(name) : nullptr;
  // Typed clients write a keyword that is not set as null.
  return value != nullptr && value->is_nothing() && name != "const" ? nullptr : value;
}

std::span<const Value> keyword_items(const Value& schema, std::string_view name) {
  const Value* value = keyword(schema, name);
  if (value == nullptr || !value->is<List>()) {
    return {};
  }
  return value->get_if<List>()->items;
}

std::optional<double> number_keyword(const Value& schema, std::string_view name) {
  const Value* value = keyword(schema, name);
  if (value != nullptr &&
      (!value->is_number() || value->is<bool>() || std::isnan(value->number()))) {
    fail("\"{}\" must be a number", name);
  }
  return value != nullptr ? std::optional(value->number()) : std::nullopt;
}

std::optional<int64_t> count_of(const Value& schema, std::string_view name) {
  constexpr int64_t kMaxCount = 1 << 24;  // More than any context holds.
  const std::optional<double> count = number_keyword(schema, name);
  if (count && (*count < 0 || *count != std::floor(*count))) {
    fail("\"{}\" must be a whole number, 0 or more", name);
  }
  if (count > kMaxCount && name.starts_with("min")) {
    fail("\"{}\" must be at most {}", name, kMaxCount);
  }
  return count && *count <= kMaxCount ? std::optional(static_cast<int64_t>(*count)) : std::nullopt;
}

JsonTypes type_of_value(const Value& value) {
  if (value.is<bool>()) {
    return kBooleanType;
  }
  if (value.is_number()) {
    return value.number() == std::floor(value.number()) ? kIntegerType : kNumberType - kIntegerType;
  }
  return value.is<String>() ? kStringType
         : value.is<List>() ? kArrayType
         : value.is<Dict>() ? kObjectType
                            : kNullType;
}

JsonTypes declared_types(const Value& schema) {
  const Value* type = keyword(schema, "type");
  if (type == nullptr) {
    return kAnyType;
  }
  JsonTypes types = type_named(*type);
  for (const Value& name : keyword_items(schema, "type")) {
    types |= type_named(name);
  }
  return types;
}

Value names_of_types(JsonTypes types) {
  List names;
  for (const auto& [name, type] : kTypeNames) {
    if ((types & type) == type) {
      names.items.emplace_back(String(name));
    }
  }
  return names;
}

const Value* SchemaDocument::resolve(const Value& reference) const {
  std::string_view path = reference.is<String>() ? reference.string().view() : "";
  if (path != "#" && !path.starts_with("#/")) {
    return nullptr;
  }
  const Value* target = root_;
  for (path.remove_prefix(1); target != nullptr && !path.empty();) {
    const std::string_view step = path.substr(1, path.find('/', 1) - 1);
    target = child_of(*target, unescape_step(step));
    path.remove_prefix(1 + step.size());
  }
  return target;
}

const Value& SchemaDocument::follow(const Value& schema) const {
  const Value* target = &schema;
  for (int visit = 0; visit < kMaxVisits; ++visit) {
    const Value* reference = keyword(*target, "$ref");
    const Value* next = reference != nullptr ? resolve(*reference) : nullptr;
    if (next == nullptr) {
      break;
    }
    target = next;
  }
  return *target;
}

JsonTypes SchemaDocument::types_of(const Value& schema) const {
  int visits_left = kMaxVisits;
  return types_of(schema, visits_left);
}

JsonTypes SchemaDocument::types_of_property(std::string_view name) const {
  int visits_left = kMaxVisits;
  const JsonTypes types = types_of_property(*root_, name, visits_left);
  return types != 0 ? types : kAnyType;
}

JsonTypes SchemaDocument::types_of(const Value& schema, int& visits_left) const {
  if (--visits_left < 0) {
    return kAnyType;
  }
  jinja::spend_on_items(keyword_items(schema, "enum").size());
  JsonTypes types = declared_types(schema);
  if (const Value* reference = keyword(schema, "$ref")) {
    const Value* target = resolve(*reference);
    types &= target != nullptr ? types_of(*target, visits_left) : kAnyType;
  }
  if (const Value* constant = keyword(schema, "const")) {
    types &= type_of_value(*constant);
  }
  for (const Value& part : keyword_items(schema, "allOf")) {
    types &= types_of(part, visits_left);
  }
  for (const std::string_view name : {"anyOf", "oneOf", "enum"}) {
    JsonTypes any = 0;
    for (const Value& item : keyword_items(schema, name)) {
      any |= name == "enum" ? type_of_value(item) : types_of(item, visits_left);
    }
    types &= any != 0 ? any : kAnyType;
  }
  return types;
}

// None if the schema does not mention the property.
JsonTypes SchemaDocument::types_of_property(const Value& schema, std::string_view name,
                                            int& visits_left) const {
  if (--visits_left < 0) {
    return 0;
  }
  const Value* properties = keyword(schema, "properties");
  if (const Value* property = properties != nullptr ? keyword(*properties, name) : nullptr) {
    const Value* nullable = keyword(*property, "nullable");  // OpenAPI's.
    return types_of(*property) | (nullable != nullptr && nullable->truthy() ? kNullType : 0);
  }
  const Value* reference = keyword(schema, "$ref");
  const Value* target = reference != nullptr ? resolve(*reference) : nullptr;
  JsonTypes types = target != nullptr ? types_of_property(*target, name, visits_left) : 0;
  for (const std::string_view list : {"allOf", "anyOf", "oneOf"}) {
    for (const Value& part : keyword_items(schema, list)) {
      types |= types_of_property(part, name, visits_left);
    }
  }
  const Value* others = keyword(schema, "additionalProperties");
  return types == 0 && others != nullptr && others->is<Dict>() ? types_of(*others) : types;
}

}  // namespace sloop

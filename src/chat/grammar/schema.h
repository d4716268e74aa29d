#pragma once

// Questions about a JSON Schema that need no grammar.

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace sloop {

using JsonTypes = uint8_t;
inline constexpr JsonTypes kNullType = 1;
inline constexpr JsonTypes kBooleanType = 2;
inline constexpr JsonTypes kIntegerType = 4;
inline constexpr JsonTypes kNumberType = 8 | kIntegerType;
inline constexpr JsonTypes kStringType = 16;
inline constexpr JsonTypes kArrayType = 32;
inline constexpr JsonTypes kObjectType = 64;
inline constexpr JsonTypes kAnyType = 127;

// Null if it is absent or null, or the schema is no object.
const jinja::Value* keyword(const jinja::Value& schema, std::string_view name);
// Empty if it is absent or no list.
std::span<const jinja::Value> keyword_items(const jinja::Value& schema, std::string_view name);
// Empty if it is absent. Both fail for a value of the wrong kind.
std::optional<double> number_keyword(const jinja::Value& schema, std::string_view name);
std::optional<int64_t> count_of(const jinja::Value& schema, std::string_view name);

JsonTypes type_of_value(const jinja::Value& value);
// What "type" allows. None for a name that JSON Schema does not have.
JsonTypes declared_types(const jinja::Value& schema);
// The value of "type" that allows these.
jinja::Value names_of_types(JsonTypes types);

// A schema with its definitions. Whatever the schema, no question takes long.
class SchemaDocument {
 public:
  // The root must outlive it.
  explicit SchemaDocument(const jinja::Value& root) : root_(&root) {}

  // Null unless the reference is "#" or a JSON Pointer to something in the document.
  [[nodiscard]] const jinja::Value* resolve(const jinja::Value& reference) const;
  // Where a chain of references ends, or a place in it if it has no end.
  [[nodiscard]] const jinja::Value& follow(const jinja::Value& schema) const;
  // These include every type that a valid value can have.
  [[nodiscard]] JsonTypes types_of(const jinja::Value& schema) const;
  [[nodiscard]] JsonTypes types_of_property(std::string_view name) const;

 private:
  JsonTypes types_of(const jinja::Value& schema, int& visits_left) const;
  JsonTypes types_of_property(const jinja::Value& schema, std::string_view name,
                              int& visits_left) const;

  const jinja::Value* root_;
};

}  // namespace sloop

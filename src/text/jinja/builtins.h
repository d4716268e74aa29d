#pragma once

// What a template can call. Each look-up gives null for a name that it does not know.

#include <map>

#include "text/jinja/value.h"

namespace sloop::jinja {

// `self` is what a filter, test or method is applied to.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);
using BuiltinTable = std::map<std::string_view, Builtin>;

inline Builtin find_in(const BuiltinTable& table, std::string_view name) {
  const auto found = table.find(name);
  return found != table.end() ? found->second : nullptr;
}

Builtin find_scalar_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_method(const Value& self, std::string_view name);
Builtin find_global_function(std::string_view name);

// These two fail for an unknown name.
Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& self, const Arguments& arguments);

// dict(mapping, key=value, ...)
Dict make_dict(const Arguments& arguments);
String join(const std::vector<Value>& items, const String& separator);

}  // namespace sloop::jinja

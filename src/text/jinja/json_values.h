#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace sloop::jinja {

// Keys count too. A value in memory is many times the size of its text.
inline constexpr size_t kMaxJsonValues = 2'000'000;

// Parses JSON in linear time, keeping the order of keys. All its strings are data. `source` names
// the text in errors.
Value value_from_json(std::string_view json, std::string_view source);

}  // namespace sloop::jinja

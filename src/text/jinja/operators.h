#pragma once

// Python's operators on values.

#include <compare>

#include "text/jinja/value.h"

namespace sloop::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

// By its spelling in a template, such as "//" or "not in"; null if there is none.
BinaryOperator find_operator(std::string_view spelling);

bool equal(const Value& left, const Value& right);
// Fails for types that have no order.
std::partial_ordering compare(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
Value add(const Value& left, const Value& right);
Value negate(const Value& operand);

}  // namespace sloop::jinja

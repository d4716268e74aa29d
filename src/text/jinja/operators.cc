#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace sloop::jinja {
namespace {

bool both_integers(const Value& left, const Value& right) {
  return left.is_integer() && right.is_integer();
}

// Python's integers have no limit; ours must at least not wrap.
void refuse_overflow(bool overflowed) {
  if (overflowed) {
    fail("an integer does not fit 64 bits");
  }
}

int64_t product(int64_t left, int64_t right) {
  int64_t result = 0;
  refuse_overflow(__builtin_mul_overflow(left, right, &result));
  return result;
}

double divisor(const Value& value) {
  if (value.number() == 0) {
    fail("division by zero");
  }
  return value.number();
}

Value subtract(const Value& left, const Value& right) {
  if (!both_integers(left, right)) {
    return left.number() - right.number();
  }
  int64_t result = 0;
  refuse_overflow(__builtin_sub_overflow(left.integer(), right.integer(), &result));
  return result;
}

Value multiply(const Value& left, const Value& right) {
  if (left.is_integer() && (right.is<String>() || right.is<List>())) {
    return multiply(right, left);
  }
  if (left.is<String>()) {
    return repeat(left.string(), right.integer());
  }
  if (const auto* list = left.get_if<List>()) {
    List result = {.kind = list->kind};
    for (int64_t count = right.integer(); count > 0; --count) {
      spend_on_items(list->items.size());
      result.items.insert(result.items.end(), list->items.begin(), list->items.end());
    }
    return result;
  }
  return both_integers(left, right) ? Value(product(left.integer(), right.integer()))
                                    : Value(left.number() * right.number());
}

Value divide(const Value& left, const Value& right) {
  return left.number() / divisor(right);
}

// The result has the sign of the divisor.
Value modulo(const Value& left, const Value& right) {
  if (left.is<String>()) {
    return format_with_percent(left.string(), right);
  }
  const double by = divisor(right);
  if (!both_integers(left, right)) {
    const double rest = std::fmod(left.number(), by);
    return rest != 0 && (rest < 0) != (by < 0) ? rest + by : rest;
  }
  const int64_t rest = by == -1 ? 0 : left.integer() % right.integer();
  return rest != 0 && (rest < 0) != (by < 0) ? rest + right.integer() : rest;
}

Value floor_divide(const Value& left, const Value& right) {
  const double by = divisor(right);
  if (!both_integers(left, right)) {
    return std::floor(left.number() / by);
  }
  if (by == -1) {
    return negate(left);
  }
  const int64_t rest = left.integer() % right.integer();
  return left.integer() / right.integer() - (rest != 0 && (rest < 0) != (by < 0) ? 1 : 0);
}

Value power(const Value& left, const Value& right) {
  if (!both_integers(left, right) || right.integer() < 0) {
    return std::pow(left.number(), right.number());
  }
  int64_t result = 1;
  for (int64_t count = right.integer(); count > 0; --count) {
    spend(1);
    result = product(result, left.integer());
  }
  return result;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

using Operand = const Value&;

}  // namespace

BinaryOperator find_operator(std::string_view spelling) {
  static const std::map<std::string_view, BinaryOperator> operators = {
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", [](Operand left, Operand right) -> Value { return to_text(left) + to_text(right); }},
      {"==", [](Operand left, Operand right) -> Value { return equal(left, right); }},
      {"!=", [](Operand left, Operand right) -> Value { return !equal(left, right); }},
      {"<", [](Operand left, Operand right) -> Value { return compare(left, right) < 0; }},
      {"<=", [](Operand left, Operand right) -> Value { return compare(left, right) <= 0; }},
      {">", [](Operand left, Operand right) -> Value { return compare(left, right) > 0; }},
      {">=", [](Operand left, Operand right) -> Value { return compare(left, right) >= 0; }},
      {"in", [](Operand left, Operand right) -> Value { return contains(right, left); }},
      {"not in", [](Operand left, Operand right) -> Value { return !contains(right, left); }},
  };
  const auto found = operators.find(spelling);
  return found != operators.end() ? found->second : nullptr;
}

bool equal(const Value& left, const Value& right) {
  spend(1);
  if ((left.is_number() && right.is_number()) || (left.is<String>() && right.is<String>())) {
    return compare(left, right) == 0;
  }
  if (left.is<List>() && right.is<List>()) {
    return left.get_if<List>()->kind == right.get_if<List>()->kind &&
           std::ranges::equal(left.get_if<List>()->items, right.get_if<List>()->items, equal);
  }
  if (left.is<Dict>() && right.is<Dict>()) {
    return &left.dict() == &right.dict() || equal_dicts(left.dict(), right.dict());
  }
  if (left.is<Namespace>() && right.is<Namespace>()) {
    return left.get_if<Namespace>()->fields == right.get_if<Namespace>()->fields;
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

std::partial_ordering compare(const Value& left, const Value& right) {
  if (left.is<String>()) {
    // UTF-8 sorts as its code points do.
    spend_on_bytes(std::min(left.string().size(), right.string().size()));
    return left.string().view() <=> right.string().view();
  }
  if (left.is<List>() && right.is<List>()) {
    const std::vector<Value>& ours = left.get_if<List>()->items;
    const std::vector<Value>& theirs = right.get_if<List>()->items;
    const auto [our, their] = std::ranges::mismatch(ours, theirs, equal);
    return our != ours.end() && their != theirs.end() ? compare(*our, *their)
                                                      : ours.size() <=> theirs.size();
  }
  return both_integers(left, right) ? left.integer() <=> right.integer()
                                    : left.number() <=> right.number();
}

bool contains(const Value& container, const Value& item) {
  if (container.is<String>()) {
    return find_text(container.string().view(), item.string().view()) != std::string_view::npos;
  }
  if (container.is<Dict>()) {
    return container.dict().find(item) != nullptr;
  }
  if (const auto* list = container.get_if<List>()) {
    return std::ranges::any_of(list->items, [&](const Value& other) { return equal(item, other); });
  }
  if (!container.is<Undefined>()) {
    container.fail_as_not("a string, list or mapping after 'in'");
  }
  return false;
}

Value add(const Value& left, const Value& right) {
  if (left.is<String>()) {
    if (left.string().is_safe() || right.string().is_safe()) {
      return (escape_html(left.string()) + escape_html(right.string())).as_safe();
    }
    return left.string() + right.string();
  }
  if (const auto* list = left.get_if<List>()) {
    const auto* more = right.get_if<List>();
    if (more == nullptr) {
      right.fail_as_not("a list");
    }
    List result = *list;
    result.items.insert(result.items.end(), more->items.begin(), more->items.end());
    return result;
  }
  if (!both_integers(left, right)) {
    return left.number() + right.number();
  }
  int64_t result = 0;
  refuse_overflow(__builtin_add_overflow(left.integer(), right.integer(), &result));
  return result;
}

Value negate(const Value& operand) {
  return operand.is_integer() ? subtract(0, operand) : Value(-operand.number());
}

}  // namespace sloop::jinja

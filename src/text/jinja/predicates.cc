// Jinja's tests: what may follow `is`.

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace sloop::jinja {
namespace {

using Predicate = bool (*)(const Value&);

bool leaves_rest(const Value& value, const Value& divisor, int64_t rest) {
  return equal(find_operator("%")(value, divisor), rest);
}

// jinja2's Undefined can be measured and looped over, and so passes.
bool is_iterable(const Value& value) {
  return value.is<String>() || value.is<List>() || value.is<Dict>() || value.is<Undefined>();
}

bool is_sequence(const Value& value) {
  return value.is<List>() ? value.get_if<List>()->kind != List::Kind::generator
                          : is_iterable(value);
}

bool is_in_case(const Value& value, LetterCase wanted, LetterCase other) {
  const String text = to_text(value);
  return equal(text, change_case(text, wanted)) && !equal(text, change_case(text, other));
}

const std::map<std::string_view, Predicate>& predicates() {
  using Subject = const Value&;
  static const std::map<std::string_view, Predicate> table = {
      {"boolean", [](Subject value) { return value.is<bool>(); }},
      {"callable", [](Subject value) { return value.is<Function>(); }},
      {"defined", [](Subject value) { return !value.is<Undefined>(); }},
      {"even", [](Subject value) { return leaves_rest(value, 2, 0); }},
      {"false", [](Subject value) { return value.is<bool>() && !value.truthy(); }},
      {"float", [](Subject value) { return value.is<double>(); }},
      {"integer", [](Subject value) { return value.is<int64_t>() || value.is<HugeInteger>(); }},
      {"iterable", is_iterable},
      {"lower",
       [](Subject value) { return is_in_case(value, LetterCase::lower, LetterCase::upper); }},
      {"mapping", [](Subject value) { return value.is<Dict>(); }},
      {"none", [](Subject value) { return value.is<None>(); }},
      {"number", [](Subject value) { return value.is_number(); }},
      {"odd", [](Subject value) { return leaves_rest(value, 2, 1); }},
      {"sequence", is_sequence},
      {"string", [](Subject value) { return value.is<String>(); }},
      {"true", [](Subject value) { return value.is<bool>() && value.truthy(); }},
      {"undefined", [](Subject value) { return value.is<Undefined>(); }},
      {"upper",
       [](Subject value) { return is_in_case(value, LetterCase::upper, LetterCase::lower); }},
  };
  return table;
}

BinaryOperator find_comparison(std::string_view name) {
  static const std::map<std::string_view, std::string_view> spellings = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"}, {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}};
  return find_operator(spellings.contains(name) ? spellings.at(name) : name);
}

}  // namespace

bool apply_test(std::string_view name, const Value& self, const Arguments& arguments) {
  if (const auto predicate = predicates().find(name); predicate != predicates().end()) {
    return predicate->second(self);
  }
  if (const BinaryOperator comparison = find_comparison(name)) {
    return comparison(self, arguments.required(0, "other")).truthy();
  }
  if (name == "divisibleby") {
    return leaves_rest(self, arguments.required(0, "num"), 0);
  }
  if (name == "sameas") {
    const Value& other = arguments.required(0, "other");
    return self.type_name() == other.type_name() && equal(self, other);
  }
  fail("the test '{:.100}' is not supported", name);
}

}  // namespace sloop::jinja

// The methods of Python's types, less those that change a value, which jinja2's sandbox forbids.

#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace sloop::jinja {
namespace {

Value list_of(const std::vector<String>& parts) {
  return List{{parts.begin(), parts.end()}};
}

template <Side kSide>
Value strip_side(const Value& self, const Arguments& arguments) {
  const Value characters = arguments.get(0, "chars");
  return characters.is<None>() ? strip(self.string(), kSide)
                               : strip(self.string(), kSide, characters.string().view());
}

template <Side kSide>
Value split_from(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.get(0, "sep");
  const int64_t limit = arguments.get(1, "maxsplit", -1).integer();
  if (!separator.is<None>()) {
    return list_of(split(self.string(), separator.string().view(), limit, kSide));
  }
  if (kSide == Side::right && limit >= 0) {
    fail("rsplit with a limit and no separator is not supported");
  }
  return list_of(split_at_spaces(self.string(), limit));
}

Value lines(const Value& self, const Arguments& arguments) {
  return list_of(split_lines(self.string(), arguments.get(0, "keepends").truthy()));
}

// The part of a string that the optional start and end arguments select.
String searched_part(const Value& self, const Arguments& arguments) {
  return arguments.positional.size() < 2
             ? self.string()
             : get_slice(self, arguments.get(1, "start"), arguments.get(2, "end"), None()).string();
}

bool has_at(const String& text, const String& affix, Side side) {
  spend_on_bytes(affix.size());
  return side == Side::left ? text.view().starts_with(affix.view())
                            : text.view().ends_with(affix.view());
}

template <Side kSide>
Value has_affix(const Value& self, const Arguments& arguments) {
  const String text = searched_part(self, arguments);
  const Value& affixes = arguments.required(0, "affix");
  return std::ranges::any_of(
      affixes.is<List>() ? items_of(affixes) : std::vector{affixes},
      [&](const Value& affix) { return has_at(text, affix.string(), kSide); });
}

template <Side kSide>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const String& text = self.string();
  const String& affix = arguments.required(0, "affix").string();
  const size_t size = has_at(text, affix, kSide) ? affix.size() : 0;
  return kSide == Side::left ? text.slice(size, text.size()) : text.slice(0, text.size() - size);
}

template <Side kSide>
Value find_from(const Value& self, const Arguments& arguments) {
  const std::vector<String> parts =
      split(searched_part(self, arguments), arguments.required(0, "sub").string().view(), 1, kSide);
  if (parts.size() == 1) {
    return -1;
  }
  const Value skipped = get_slice(self, 0, arguments.get(1, "start", 0), None());
  return length_of(skipped) + length_of(parts[0]);
}

Value count_text(const Value& self, const Arguments& arguments) {
  const std::string_view needle = arguments.required(0, "sub").string().view();
  return split(searched_part(self, arguments), needle, -1, Side::left).size() - 1;
}

Value replace_in_self(const Value& self, const Arguments& arguments) {
  return replace(self.string(), arguments.required(0, "old").string().view(),
                 arguments.required(1, "new").string(), arguments.get(2, "count", -1).integer());
}

template <LetterCase kCase>
Value self_in_case(const Value& self, const Arguments& /*arguments*/) {
  return change_case(self.string(), kCase);
}

Value join_with_self(const Value& self, const Arguments& arguments) {
  return join(items_of(arguments.required(0, "iterable")), self.string());
}

Value format_self(const Value& self, const Arguments& arguments) {
  return format_with_braces(self.string(), arguments);
}

Value is_digits(const Value& self, const Arguments& /*arguments*/) {
  return self.truthy() && strip(self.string(), Side::left, "0123456789").size() == 0;
}

Value is_spaces(const Value& self, const Arguments& /*arguments*/) {
  return self.truthy() && strip(self.string(), Side::left).size() == 0;
}

Value get_or(const Value& self, const Arguments& arguments) {
  const Value* value = self.dict().find(arguments.required(0, "key"));
  return value != nullptr ? *value : arguments.get(1, "default");
}

Value dict_items(const Value& self, const Arguments& /*arguments*/) {
  return List{pairs_of(self.dict())};
}

Value dict_keys(const Value& self, const Arguments& /*arguments*/) {
  return List{items_of(self)};
}

Value dict_values(const Value& self, const Arguments& /*arguments*/) {
  List values;
  for (const Dict::Entry& entry : self.dict().entries()) {
    values.items.push_back(entry.second);
  }
  return values;
}

Value count_items(const Value& self, const Arguments& arguments) {
  return std::ranges::count_if(self.get_if<List>()->items, [&](const Value& item) {
    return equal(item, arguments.required(0, "value"));
  });
}

Value index_of_item(const Value& self, const Arguments& arguments) {
  const std::vector<Value>& items = self.get_if<List>()->items;
  const auto found = std::ranges::find_if(
      items, [&](const Value& item) { return equal(item, arguments.required(0, "value")); });
  if (found == items.end()) {
    fail("index() was given a value that is not in the list");
  }
  return found - items.begin();
}

Value cycle(const Value& self, const Arguments& arguments) {
  const size_t count = std::max<size_t>(arguments.positional.size(), 1);
  return arguments.required(self.get_if<Loop>()->index % count, "values");
}

}  // namespace

Builtin find_method(const Value& self, std::string_view name) {
  static const BuiltinTable string_methods = {
      {"capitalize", self_in_case<LetterCase::capitalized>},
      {"count", count_text},
      {"endswith", has_affix<Side::right>},
      {"find", find_from<Side::left>},
      {"format", format_self},
      {"isdigit", is_digits},
      {"isspace", is_spaces},
      {"join", join_with_self},
      {"lower", self_in_case<LetterCase::lower>},
      {"lstrip", strip_side<Side::left>},
      {"removeprefix", remove_affix<Side::left>},
      {"removesuffix", remove_affix<Side::right>},
      {"replace", replace_in_self},
      {"rfind", find_from<Side::right>},
      {"rsplit", split_from<Side::right>},
      {"rstrip", strip_side<Side::right>},
      {"split", split_from<Side::left>},
      {"splitlines", lines},
      {"startswith", has_affix<Side::left>},
      {"strip", strip_side<Side::both>},
      {"title", self_in_case<LetterCase::title>},
      {"upper", self_in_case<LetterCase::upper>},
  };
  static const BuiltinTable dict_methods = {
      {"get", get_or}, {"items", dict_items}, {"keys", dict_keys}, {"values", dict_values}};
  static const BuiltinTable list_methods = {{"count", count_items}, {"index", index_of_item}};

  if (self.is<Dict>()) {
    return find_in(dict_methods, name);
  }
  if (self.is<String>()) {
    return find_in(string_methods, name);
  }
  if (self.is<List>()) {
    return find_in(list_methods, name);
  }
  return self.is<Loop>() && name == "cycle" ? cycle : nullptr;
}

}  // namespace sloop::jinja

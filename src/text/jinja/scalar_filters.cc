// The filters of strings and numbers.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/utf8.h"

namespace sloop::jinja {
namespace {

// An indentation is given as a number of spaces or as a string.
String indentation(const Value& width) {
  return width.is<String>() ? width.string() : repeat(String(" "), width.integer());
}

template <typename Number>
std::optional<Number> parse_number(const String& text) {
  const String stripped = strip(text, Side::both);
  const std::string_view digits = stripped.view().substr(stripped.view().starts_with('+') ? 1 : 0);
  spend_on_characters(digits.size());
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(number)
                                                                      : std::nullopt;
}

std::optional<double> as_float(const Value& value) {
  if (value.is<String>()) {
    return parse_number<double>(value.string());
  }
  return value.is_number() || value.is<Undefined>() ? std::optional(value.number()) : std::nullopt;
}

Value to_float(const Value& self, const Arguments& arguments) {
  const std::optional<double> number = as_float(self);
  return number ? *number : arguments.get(0, "default", 0.0);
}

Value to_integer(const Value& self, const Arguments& arguments) {
  if (self.is_integer()) {
    return self.integer();
  }
  if (const auto exact = self.is<String>() ? parse_number<int64_t>(self.string()) : std::nullopt) {
    return *exact;
  }
  const std::optional<double> number = as_float(self);
  return number && std::abs(*number) < 0x1p63 ? static_cast<int64_t>(*number)
                                              : arguments.get(0, "default", 0);
}

Value absolute(const Value& self, const Arguments& /*arguments*/) {
  return self.number() < 0 ? negate(self) : self;
}

Value round_number(const Value& self, const Arguments& arguments) {
  const int64_t digits = arguments.get(0, "precision", 0).integer();
  const Value method = arguments.get(1, "method", String("common"));
  if (digits < 0 || digits > 20) {
    fail("rounding to {} digits is not supported", digits);
  }
  if (method.string().view() == "common") {
    // Printing rounds the exact binary value, as Python does.
    return self.is_integer() ? self : std::stod(fmt::format("{:.{}f}", self.number(), digits));
  }
  const double scale = std::pow(10.0, digits);
  const double scaled = self.number() * scale;
  return (method.string().view() == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale;
}

Value or_default(const Value& self, const Arguments& arguments) {
  const bool missing =
      self.is<Undefined>() || (arguments.get(1, "boolean").truthy() && !self.truthy());
  return missing ? arguments.get(0, "default_value", String()) : self;
}

Value trim(const Value& self, const Arguments& arguments) {
  const Value characters = arguments.get(0, "chars");
  return characters.is<None>() ? strip(to_text(self), Side::both)
                               : strip(to_text(self), Side::both, characters.string().view());
}

Value replace_text(const Value& self, const Arguments& arguments) {
  const Value count = arguments.get(2, "count");
  return replace(to_text(self), to_text(arguments.required(0, "old")).view(),
                 to_text(arguments.required(1, "new")), count.is<None>() ? -1 : count.integer());
}

Value indent(const Value& self, const Arguments& arguments) {
  const String margin = indentation(arguments.get(0, "width", 4));
  const bool indent_first = arguments.get(1, "first").truthy();
  const bool indent_blank = arguments.get(2, "blank").truthy();
  const std::vector<String> lines = split_lines(self.string() + String("\n"), false);
  MarkedText result;
  for (size_t index = 0; index < lines.size(); ++index) {
    result.append(index == 0 ? "" : "\n", Origin::markup);
    if (index == 0 ? indent_first : indent_blank || lines[index].size() > 0) {
      margin.append_to(result);
    }
    lines[index].append_to(result);
  }
  return String(std::move(result));
}

// Unlike str.title(), this starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& self, const Arguments& /*arguments*/) {
  const String text = to_text(self);
  MarkedText result;
  size_t begin = 0;
  for (size_t end = 0; end < text.size();) {
    const Character character = character_at(text.view(), end);
    const bool ends_word = is_space(character.code) ||
                           std::string_view("-({[<").find(text.view()[end]) != std::string::npos;
    end += character.size;
    if (ends_word || end == text.size()) {
      change_case(text.slice(begin, end), LetterCase::capitalized).append_to(result);
      begin = end;
    }
  }
  return String(std::move(result));
}

template <LetterCase kCase>
Value in_case(const Value& self, const Arguments& /*arguments*/) {
  return change_case(to_text(self), kCase);
}

Value escape(const Value& self, const Arguments& /*arguments*/) {
  return escape_html(to_text(self));
}

Value format_text(const Value& self, const Arguments& arguments) {
  return format_with_percent(to_text(self), List{arguments.positional, List::Kind::tuple});
}

// This is the filter of transformers, which is json.dumps() and escapes no HTML.
Value dump_json(const Value& self, const Arguments& arguments) {
  JsonStyle style = {.ascii_only = arguments.get(0, "ensure_ascii").truthy(),
                     .sort_keys = arguments.get(3, "sort_keys").truthy()};
  if (const Value width = arguments.get(1, "indent"); !width.is<None>()) {
    style.indent = indentation(width);
    style.item_separator = String(",");
  }
  if (const Value separators = arguments.get(2, "separators"); !separators.is<None>()) {
    style.item_separator = get_item(separators, 0).string();
    style.key_separator = get_item(separators, 1).string();
  }
  return to_json(self, style);
}

}  // namespace

Builtin find_scalar_filter(std::string_view name) {
  static const BuiltinTable filters = {
      {"abs", absolute},
      {"capitalize", in_case<LetterCase::capitalized>},
      {"d", or_default},
      {"default", or_default},
      {"e", escape},
      {"escape", escape},
      {"float", to_float},
      {"format", format_text},
      {"indent", indent},
      {"int", to_integer},
      {"lower", in_case<LetterCase::lower>},
      {"replace", replace_text},
      {"round", round_number},
      {"safe",
       [](const Value& self, const Arguments&) -> Value { return to_text(self).as_safe(); }},
      {"string", [](const Value& self, const Arguments&) -> Value { return to_text(self); }},
      {"title", title},
      {"tojson", dump_json},
      {"trim", trim},
      {"upper", in_case<LetterCase::upper>},
  };
  return find_in(filters, name);
}

Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments) {
  spend(1);
  for (const auto find : {find_scalar_filter, find_sequence_filter}) {
    if (const Builtin filter = find(name)) {
      return filter(self, arguments);
    }
  }
  fail("the filter '{:.100}' is not supported", name);
}

}  // namespace sloop::jinja

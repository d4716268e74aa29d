#include "text/jinja/printing.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/utf8.h"

namespace sloop::jinja {
namespace {

std::string spell_number(const Value& number) {
  if (const auto* huge = number.get_if<HugeInteger>()) {
    return huge->digits;
  }
  if (number.is_integer()) {
    return std::to_string(number.integer());
  }
  // fmt, like Python, writes the shortest digits, and an exponent outside 1e-4 to 1e16.
  const std::string text = fmt::format("{}", number.number());
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// Writes `text` in quotes. `escape` gives a character's replacement, or nothing to keep it.
template <typename Escape>
void write_quoted(const String& text, std::string_view quote, const Escape& escape,
                  MarkedText& output) {
  const std::string_view bytes = text.view();
  spend_on_characters(bytes.size());
  const Origin origin = text.origin();
  output.append(quote, Origin::markup);
  size_t copied = 0;
  for (size_t position = 0; position < bytes.size();) {
    const Character character = character_at(bytes, position);
    if (const std::string escaped = escape(character.code); !escaped.empty()) {
      text.append_to(output, copied, position);
      output.append(escaped, origin);
      copied = position + character.size;
    }
    position += character.size;
  }
  text.append_to(output, copied, bytes.size());
  output.append(quote, Origin::markup);
}

std::string escape_by_letter(int32_t code, std::string_view characters, std::string_view letters) {
  const size_t index =
      code > 0 && code < 0x80 ? characters.find(static_cast<char>(code)) : std::string_view::npos;
  return index != std::string_view::npos ? std::string{'\\', letters[index]} : "";
}

bool is_printable(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string escape_for_python(int32_t code, char quote) {
  if (code == quote) {
    return {'\\', quote};
  }
  std::string escaped = escape_by_letter(code, "\\\n\r\t", "\\nrt");
  if (!escaped.empty() || code < 0 || is_printable(code)) {
    return escaped;
  }
  if (code <= 0xFF) {
    return fmt::format("\\x{:02x}", code);
  }
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string escape_for_json(int32_t code, bool ascii_only) {
  std::string escaped = escape_by_letter(code, "\"\\\n\r\t\b\f", "\"\\nrtbf");
  if (!escaped.empty() || code < 0 || (code >= ' ' && (code < 0x7F || !ascii_only))) {
    return escaped;
  }
  if (code <= 0xFFFF) {
    return fmt::format("\\u{:04x}", code);
  }
  const int32_t offset = code - 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (offset >> 10), 0xDC00 + (offset & 0x3FF));
}

void write_repr(const Value& value, MarkedText& output) {
  spend(1);
  const auto write = [&](std::string_view text) { output.append(text, Origin::markup); };
  if (const auto* text = value.get_if<String>()) {
    const auto has = [&](char quote) { return text->view().find(quote) != std::string_view::npos; };
    const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
    write_quoted(
        *text, quote, [&](int32_t code) { return escape_for_python(code, quote[0]); }, output);
  } else if (const auto* list = value.get_if<List>()) {
    const bool is_tuple = list->kind == List::Kind::tuple;
    write(is_tuple ? "(" : "[");
    for (const Value& item : list->items) {
      write(&item == list->items.data() ? "" : ", ");
      write_repr(item, output);
    }
    write(!is_tuple ? "]" : list->items.size() == 1 ? ",)" : ")");
  } else if (const auto* dict = value.get_if<Dict>()) {
    write("{");
    for (const Dict::Entry& entry : dict->entries()) {
      write(&entry == dict->entries().data() ? "" : ", ");
      write_repr(entry.first, output);
      write(": ");
      write_repr(entry.second, output);
    }
    write("}");
  } else if (value.is<bool>()) {
    write(value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    write(spell_number(value));
  } else if (value.is_nothing()) {
    write(value.is<None>() ? "None" : "Undefined");
  } else {
    write(fmt::format("<{}>", value.type_name()));
  }
  check_text_size(output.size());
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(&style) {}

  void write_value(const Value& value, int depth) {
    spend(1);
    if (const auto* text = value.get_if<String>()) {
      write_quoted(
          *text, "\"", [&](int32_t code) { return escape_for_json(code, style_->ascii_only); },
          output_);
    } else if (const auto* list = value.get_if<List>()) {
      write_container("[]", list->items, depth,
                      [&](const Value& item) { write_value(item, depth + 1); });
    } else if (const auto* dict = value.get_if<Dict>()) {
      write_dict(*dict, depth);
    } else {
      write(spell_scalar(value));
    }
  }

  String finish() { return String(std::move(output_)); }

 private:
  static std::string spell_scalar(const Value& value) {
    if (value.is<None>()) {
      return "null";
    }
    if (value.is<bool>()) {
      return value.truthy() ? "true" : "false";
    }
    if (!value.is_number()) {
      value.fail_as_not("a value that JSON can hold");
    }
    if (value.is<double>() && !std::isfinite(value.number())) {
      return std::isnan(value.number()) ? "NaN" : value.number() > 0 ? "Infinity" : "-Infinity";
    }
    return spell_number(value);
  }

  void write_dict(const Dict& dict, int depth) {
    std::vector<Dict::Entry> entries = dict.entries();
    if (style_->sort_keys) {
      std::ranges::stable_sort(entries, [](const Dict::Entry& left, const Dict::Entry& right) {
        return compare(left.first, right.first) < 0;
      });
    }
    write_container("{}", entries, depth, [&](const Dict::Entry& entry) {
      write_value(entry.first.is<String>() ? entry.first : String(spell_scalar(entry.first)), 0);
      style_->key_separator.append_to(output_);
      write_value(entry.second, depth + 1);
    });
  }

  template <typename Item, typename WriteItem>
  void write_container(std::string_view brackets, const std::vector<Item>& items, int depth,
                       const WriteItem& write_item) {
    write(brackets.substr(0, 1));
    for (const Item& item : items) {
      if (&item != items.data()) {
        style_->item_separator.append_to(output_);
      }
      start_line(depth + 1);
      write_item(item);
    }
    if (!items.empty()) {
      start_line(depth);
    }
    write(brackets.substr(1));
  }

  void start_line(int depth) {
    if (style_->indent) {
      write("\n");
      repeat(*style_->indent, depth).append_to(output_);
    }
  }

  void write(std::string_view text) { output_.append(text, Origin::markup); }

  const JsonStyle* style_;
  MarkedText output_;
};

// `field` is what follows the percent sign, up to its letter.
void write_percent_field(std::string_view field, const Value& value, MarkedText& output) {
  if (field == "s") {
    to_text(value).append_to(output);
  } else if (field == "r") {
    write_repr(value, output);
  } else if (field == "d" || field == "i") {
    output.append(value.is<double>() ? fmt::format("{:.0f}", std::trunc(value.number()))
                                     : std::to_string(value.integer()),
                  Origin::markup);
  } else if (field == "f" || (field.size() == 3 && field[0] == '.' && field[2] == 'f')) {
    const int digits = field == "f" ? 6 : std::clamp(field[1] - '0', 0, 9);
    output.append(fmt::format("{:.{}f}", value.number(), digits), Origin::markup);
  } else {
    fail("the format '%{:.20}' is not supported", field);
  }
}

}  // namespace

String to_text(const Value& value) {
  if (value.is<String>()) {
    return value.string();
  }
  MarkedText text;
  if (!value.is<Undefined>()) {
    write_repr(value, text);
  }
  return String(std::move(text));
}

String to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write_value(value, 0);
  return writer.finish();
}

String format_with_percent(const String& pattern, const Value& values) {
  const auto* list = values.get_if<List>();
  const Arguments arguments = {
      list != nullptr && list->kind == List::Kind::tuple ? list->items : std::vector{values}};
  const std::string_view text = pattern.view();
  MarkedText result;
  size_t used = 0;
  size_t copied = 0;
  for (size_t start = 0; (start = text.find('%', copied)) != std::string_view::npos;) {
    const size_t letter = std::min(text.find_first_not_of(".0123456789", start + 1), text.size());
    const std::string_view field = text.substr(start + 1, letter - start);
    pattern.append_to(result, copied, field == "%" ? start + 1 : start);
    if (field != "%") {
      write_percent_field(field, arguments.required(used++, "for a % field"), result);
    }
    copied = letter + 1;
  }
  if (used < arguments.positional.size()) {
    fail("a format has fewer fields than values");
  }
  pattern.append_to(result, copied, text.size());
  return String(std::move(result));
}

String format_with_braces(const String& pattern, const Arguments& arguments) {
  const std::string_view text = pattern.view();
  MarkedText result;
  size_t used = 0;
  size_t copied = 0;
  for (size_t start = 0; (start = text.find_first_of("{}", copied)) != std::string_view::npos;) {
    if (start + 1 < text.size() && text[start + 1] == text[start]) {
      pattern.append_to(result, copied, start + 1);
      copied = start + 2;
      continue;
    }
    const size_t end = text.find('}', start);
    const std::string_view field = text.substr(start + 1, end - start - 1);
    if (end == std::string_view::npos || end == start ||
        field.find_first_of(":!.[") != std::string_view::npos) {
      fail("the format '{:.20}' is not supported", text.substr(start));
    }
    size_t position = field.empty() ? used++ : arguments.positional.size();
    std::from_chars(field.data(), field.data() + field.size(), position);
    pattern.append_to(result, copied, start);
    to_text(arguments.required(position, field)).append_to(result);
    copied = end + 1;
  }
  pattern.append_to(result, copied, text.size());
  return String(std::move(result));
}

}  // namespace sloop::jinja

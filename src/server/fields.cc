#include "server/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/printable.h"
#include "server/api_error.h"
#include "text/jinja/json_values.h"
#include "text/jinja/printing.h"

namespace sloop::server {
namespace {

constexpr size_t kEscapeSize = 6;

// The UTF-16 unit that a \uXXXX at the position stands for, or 0.
unsigned escaped_unit(std::string_view json, size_t position) {
  const std::string_view escape = json.substr(position, kEscapeSize);
  unsigned unit = 0;
  if (escape.size() == kEscapeSize && escape.starts_with("\\u")) {
    std::from_chars(escape.data() + 2, escape.data() + kEscapeSize, unit, 16);
  }
  return unit;
}

bool is_number_within(const jinja::Value& value, double least, double most) {
  return value.is_number() && !value.is<bool>() && value.number() >= least &&
         value.number() <= most;
}

// Some languages write every number with a point.
bool is_whole_within(const jinja::Value& value, double least, double most) {
  return is_number_within(value, least, most) && std::trunc(value.number()) == value.number();
}

}  // namespace

void replace_lone_surrogates(std::string& json) {
  const auto is_high = [](unsigned unit) { return unit >= 0xD800 && unit < 0xDC00; };
  const auto is_low = [](unsigned unit) { return unit >= 0xDC00 && unit < 0xE000; };
  for (size_t at = json.find('\\'); at != std::string::npos; at = json.find('\\', at + 2)) {
    const unsigned unit = escaped_unit(json, at);
    if (is_high(unit) && is_low(escaped_unit(json, at + kEscapeSize))) {
      at += kEscapeSize;
    } else if (is_high(unit) || is_low(unit)) {
      json.replace(at, kEscapeSize, "\\ufffd");
    }
  }
}

Field Field::parse(std::string json, std::string_view source) {
  replace_lone_surrogates(json);
  jinja::Value root = jinja::value_from_json(json, source);
  if (!root.is<jinja::Dict>()) {
    fail("{} must be a JSON object", source);
  }
  return {std::move(root), ""};
}

std::string Field::json() const {
  return std::string(jinja::to_json(value_).view());
}

template <typename Type>
const Type* Field::get(std::string_view wanted) const {
  if (*this && !value_.is<Type>()) {
    refuse_as_not(wanted);
  }
  return value_.get_if<Type>();
}

Field Field::operator[](std::string_view key) const {
  const auto* object = get<jinja::Dict>("an object");
  const jinja::Value* member = object != nullptr ? object->find(key) : nullptr;
  return {member != nullptr ? *member : jinja::None(),
          fmt::format("{}{}{:.100}", name_, name_.empty() ? "" : ".", key)};
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> members;
  if (const auto* object = get<jinja::Dict>("an object")) {
    for (const auto& entry : object->entries()) {
      const std::string_view key = entry.first.string().view();
      members.emplace_back(key, (*this)[key]);
    }
  }
  return members;
}

Field Field::item(size_t index) const {
  return {value_.get_if<jinja::List>()->items[index], fmt::format("{}[{}]", name_, index)};
}

std::vector<Field> Field::items(size_t most) const {
  const auto* list = get<jinja::List>("a list");
  const size_t count = list != nullptr ? list->items.size() : 0;
  if (count > most) {
    refuse(fmt::format("has {} items, more than the limit of {}", count, most));
  }
  std::vector<Field> items;
  for (size_t index = 0; index < count; ++index) {
    items.push_back(item(index));
  }
  return items;
}

std::optional<bool> Field::flag() const {
  const auto* flag = get<bool>("true or false");
  return flag != nullptr ? std::optional(*flag) : std::nullopt;
}

std::optional<std::string> Field::text() const {
  const auto* text = get<jinja::String>("a string");
  return text != nullptr ? std::optional<std::string>(text->view()) : std::nullopt;
}

std::optional<std::string> Field::one_of(std::initializer_list<std::string_view> words) const {
  if (*this && (!is_text() || std::ranges::count(words, value_.string().view()) == 0)) {
    refuse_as_not(fmt::format("one of {}", fmt::join(words, ", ")));
  }
  return text();
}

std::optional<float> Field::number(double least, double most) const {
  if (*this && !is_number_within(value_, least, most)) {
    refuse_as_not(fmt::format("a number from {} to {}", least, most));
  }
  return *this ? std::optional(static_cast<float>(value_.number())) : std::nullopt;
}

std::optional<int> Field::integer(int least, int most) const {
  if (*this && !is_whole_within(value_, least, most)) {
    refuse_as_not(fmt::format("a whole number from {} to {}", least, most));
  }
  return *this ? std::optional(static_cast<int>(value_.number())) : std::nullopt;
}

std::optional<uint64_t> Field::bits() const {
  constexpr double kLargestExact = 0x1p53;
  if (!*this) {
    return std::nullopt;
  }
  if (value_.is<int64_t>()) {
    return value_.integer();
  }
  if (is_whole_within(value_, -kLargestExact, kLargestExact)) {
    return static_cast<int64_t>(value_.number());
  }
  const std::string digits = value_.is<jinja::HugeInteger>() ? json() : "";
  uint64_t bits = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), bits).ec != std::errc()) {
    refuse_as_not("a whole number of at most 64 bits");
  }
  return bits;
}

std::vector<int32_t> Field::tokens(int vocabulary) const {
  std::vector<int32_t> tokens;
  if (const auto* list = get<jinja::List>("a list of token ids")) {
    for (const jinja::Value& token : list->items) {
      if (!is_whole_within(token, 0, vocabulary - 1)) {
        item(tokens.size()).refuse_as_not(fmt::format("a token id below {}", vocabulary));
      }
      tokens.push_back(static_cast<int32_t>(token.number()));
    }
  }
  return tokens;
}

const Field& Field::required() const {
  if (!*this) {
    refuse("is missing");
  }
  return *this;
}

void Field::refuse(std::string_view complaint) const {
  throw ApiError(400, fmt::format("\"{}\" {}", name_, complaint), name_);
}

void Field::refuse_as_not(std::string_view wanted) const {
  std::string given = "null";
  if (is_text()) {
    given = printable(value_.string().view());
  } else if (value_.is_number()) {
    given = json();
  } else if (*this) {
    given = is_list() ? "a list" : "an object";
  }
  refuse(fmt::format("must be {}, not {:.200}", wanted, given));
}

Field Body::any_of(std::initializer_list<std::string_view> names) const {
  for (const Field* layer : {&own, &defaults}) {
    for (const std::string_view name : names) {
      if (Field field = (*layer)[name]) {
        return field;
      }
    }
  }
  return own[*names.begin()];
}

void refuse_unsupported(const Body& body, const std::vector<Unsupported>& fields,
                        std::string_view when) {
  for (const auto& [name, harmless] : fields) {
    const Field field = body[name];
    if (field && std::ranges::count(harmless, field.json()) == 0) {
      field.refuse(harmless.empty() ? fmt::format("is not supported{}", when)
                                    : fmt::format("is supported{} only as {}", when,
                                                  fmt::join(harmless, " or ")));
    }
  }
}

}  // namespace sloop::server

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace sloop::server {

// A JavaScript client that shortens a text may cut an emoji in half, and then sends that half with
// every later turn. The parser would refuse it.
void replace_lone_surrogates(std::string& json);

// One value of a request's JSON, which knows its own name. Whatever is wrong with it becomes an
// ApiError that says so. Null counts as absent, and gives an empty result.
class Field {
 public:
  Field() = default;

  // The text must hold an object. `source` names it in errors.
  static Field parse(std::string json, std::string_view source);

  explicit operator bool() const { return !value_.is_nothing(); }
  [[nodiscard]] const jinja::Value& value() const { return value_; }
  [[nodiscard]] bool is_text() const { return value_.is<jinja::String>(); }
  [[nodiscard]] bool is_list() const { return value_.is<jinja::List>(); }
  // Such as {"type": "text"}, on one line.
  [[nodiscard]] std::string json() const;

  Field operator[](std::string_view key) const;
  [[nodiscard]] std::vector<std::pair<std::string, Field>> members() const;
  [[nodiscard]] std::vector<Field> items(size_t most) const;

  [[nodiscard]] std::optional<bool> flag() const;
  [[nodiscard]] std::optional<std::string> text() const;
  [[nodiscard]] std::optional<float> number(double least, double most) const;
  [[nodiscard]] std::optional<int> integer(int least, int most) const;
  // Any whole number of 64 bits, signed or not.
  [[nodiscard]] std::optional<uint64_t> bits() const;
  [[nodiscard]] std::vector<int32_t> tokens(int vocabulary) const;

  // The complaint follows the field's name.
  [[noreturn]] void refuse(std::string_view complaint) const;
  [[noreturn]] void refuse_as_not(std::string_view wanted) const;

 private:
  Field(jinja::Value value, std::string name) : value_(std::move(value)), name_(std::move(name)) {}

  template <typename Type>
  const Type* get(std::string_view wanted) const;
  [[nodiscard]] Field item(size_t index) const;

  jinja::Value value_;
  std::string name_;  // Such as stream_options.include_usage or stop[2].
};

}  // namespace sloop::server

#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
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
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_text() const { return value_.is<jinja::String>(); }
  [[nodiscard]] bool is_list() const { return value_.is<jinja::List>(); }
  [[nodiscard]] bool is_object() const { return value_.is<jinja::Dict>(); }
  // Such as {"type": "text"}, on one line.
  [[nodiscard]] std::string json() const;

  Field operator[](std::string_view key) const;
  [[nodiscard]] std::vector<std::pair<std::string, Field>> members() const;
  [[nodiscard]] std::vector<Field> items(size_t most = std::numeric_limits<size_t>::max()) const;

  [[nodiscard]] std::optional<bool> flag() const;
  [[nodiscard]] std::optional<std::string> text() const;
  [[nodiscard]] std::optional<std::string> one_of(
      std::initializer_list<std::string_view> words) const;
  [[nodiscard]] std::optional<float> number(double least, double most) const;
  [[nodiscard]] std::optional<int> integer(int least, int most) const;
  // Any whole number of 64 bits, signed or not.
  [[nodiscard]] std::optional<uint64_t> bits() const;
  [[nodiscard]] std::vector<int32_t> tokens(int vocabulary) const;

  // Refuses it if it is absent.
  [[nodiscard]] const Field& required() const;
  [[nodiscard]] std::string required_text() const { return *required().text(); }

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

// A request's own fields, over the server's defaults.
struct Body {
  Field own;
  Field defaults;

  Field operator[](std::string_view name) const { return any_of({name}); }
  // For a field that has several names.
  [[nodiscard]] Field any_of(std::initializer_list<std::string_view> names) const;
};

// A field that would change the result, and the JSON of the values that do not.
struct Unsupported {
  std::string_view name;
  std::vector<std::string_view> harmless;
};

// A field that is neither read nor refused is taken for a hint.
// `when` narrows the complaint, and begins with a space.
void refuse_unsupported(const Body& body, const std::vector<Unsupported>& fields,
                        std::string_view when = "");

}  // namespace sloop::server

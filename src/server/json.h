#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace sloop::server {

// One JSON value, already written out on one line. Members stay in the order given, which a tool
// call's arguments rely on.
class Json {
 public:
  Json() = default;  // Null.
  Json(bool flag) : text_(flag ? "true" : "false") {}
  template <std::integral Integer>
  Json(Integer number) : text_(std::to_string(number)) {}
  Json(float number);
  // Bytes that are not UTF-8 become U+FFFD.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <typename Type>
  Json(const std::optional<Type>& value) : Json(value ? Json(*value) : Json()) {}

  // For text that is JSON already.
  static Json verbatim(std::string text);

  // To an object: one member, or all those of another.
  Json& add(std::string_view key, const Json& value);
  Json& add(const Json& members);
  // To a list.
  Json& push(const Json& item);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  Json& insert(std::string_view entries);

  std::string text_ = "null";
};

Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});
Json list(std::initializer_list<Json> items = {});

inline Json text_or_null(std::string_view text) {
  return text.empty() ? Json() : Json(text);
}

}  // namespace sloop::server

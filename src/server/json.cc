#include "server/json.h"

#include <nlohmann/json.hpp>

namespace sloop::server {

Json::Json(float number) : text_(nlohmann::json(number).dump()) {}

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

Json Json::verbatim(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

Json& Json::add(std::string_view key, const Json& value) {
  return insert(Json(key).text_ + ':' + value.text_);
}

Json& Json::add(const Json& members) {
  return insert(std::string_view(members.text_).substr(1, members.text_.size() - 2));
}

Json& Json::push(const Json& item) {
  return insert(item.text_);
}

Json& Json::insert(std::string_view entries) {
  if (text_.size() > 2 && !entries.empty()) {
    text_.insert(text_.size() - 1, ",");
  }
  text_.insert(text_.size() - 1, entries);
  return *this;
}

Json object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json json = Json::verbatim("{}");
  for (const auto& [key, value] : members) {
    json.add(key, value);
  }
  return json;
}

Json list(std::initializer_list<Json> items) {
  Json json = Json::verbatim("[]");
  for (const Json& item : items) {
    json.push(item);
  }
  return json;
}

}  // namespace sloop::server

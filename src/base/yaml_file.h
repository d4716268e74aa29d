#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace sloop {

inline constexpr int kMaxYamlValues = 20'000;

// The first document as JSON, with its keys in order. Tags are ignored, and aliases and merge keys
// are expanded. Fails past kMaxJsonDepth, or past kMaxYamlValues after that expansion.
nlohmann::ordered_json parse_yaml(std::string_view text, std::string_view origin);

}  // namespace sloop

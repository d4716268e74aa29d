#pragma once

// Reading the JSON that users bring, within limits and with errors that name its origin.

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "base/text_file.h"

namespace sloop {

inline constexpr int kMaxJsonDepth = 128;

// Fails if arrays and objects nest deeper than kMaxJsonDepth. `origin` names the text in errors.
void check_json_depth(std::string_view text, std::string_view origin);

nlohmann::json parse_json(std::string_view text, std::string_view origin);

// Also takes the bare Infinity, -Infinity and NaN that Python writes, and reads them as
// transformers now spells them: {"__float__": "Infinity"}.
nlohmann::json parse_python_json(std::string_view text, std::string_view origin);

// With parse_python_json().
nlohmann::json read_json_file(const std::filesystem::path& path,
                              size_t max_bytes = kMaxTextFileBytes);

}  // namespace sloop

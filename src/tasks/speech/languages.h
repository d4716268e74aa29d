#pragma once

#include <string_view>

namespace sloop {

struct Language {
  std::string_view code;  // Whisper's, which is mostly that of ISO 639-1.
  std::string_view name;  // In English.
};

// By its code or name in any letter case, or a locale such as en-US. Null if it is unknown.
const Language* find_language(std::string_view text);
// The same, but it fails. Null for "auto" and for nothing, which ask the model to detect it.
const Language* choose_language(std::string_view text);

}  // namespace sloop

#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sloop {

std::string encode_base64(std::string_view bytes);

// In either alphabet, with or without padding and line breaks. Empty if it is not base64.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace sloop

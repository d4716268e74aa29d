#pragma once

#include <string>
#include <string_view>

namespace sloop {

// In lower case, and with only letters, numbers, white space and underscores left, all as Python
// has them. The text is UTF-8.
std::string plain_words(std::string_view text);

}  // namespace sloop

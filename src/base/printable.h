#pragma once

#include <string>
#include <string_view>

namespace sloop {

// A user's text as a short quoted string, fit for a one-line message.
std::string printable(std::string_view text);

}  // namespace sloop

#pragma once

#include <optional>
#include <string_view>

#include "server/exchange.h"

namespace sloop::server {

// The chat page at "/", or one of its files under "/page/". Empty for any other path.
std::optional<Response> page_file(std::string_view path);

}  // namespace sloop::server

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/api_error.h"
#include "server/exchange.h"

namespace sloop::server {

// Who may call the server. In both lists, "*" allows all.
struct AccessRules {
  std::string api_key;               // Empty: none is needed.
  std::vector<std::string> origins;  // Web pages, besides local ones and the server's own.
  std::vector<std::string> hosts;    // Names for the server, besides localhost and addresses.
  // A web page can point a name of its own at a loopback address, and so pass for the server's own.
  bool checks_host = true;
};

std::optional<ApiError> check_access(const AccessRules& rules, const Request& head);

// What lets a page of an allowed origin send the request and read its response.
Headers cors_headers(const AccessRules& rules, const Request& head);

}  // namespace sloop::server

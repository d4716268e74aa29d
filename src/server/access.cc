#include "server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/printable.h"
#include "server/routes.h"

namespace sloop::server {
namespace {

bool is_listed(const std::vector<std::string>& list, const std::string& name) {
  return std::ranges::any_of(list, [&](const std::string& entry) {
    return entry == "*" || lower_case(entry) == name || lower_case(entry) == name + "/";
  });
}

std::string without_port(const std::string& authority) {
  const size_t end = authority.starts_with('[') ? authority.find(']') + 1 : authority.find(':');
  return authority.substr(0, end);
}

bool is_local(const std::string& host) {
  return host == "localhost" || host.ends_with(".localhost") || host == "127.0.0.1" ||
         host == "[::1]";
}

bool allows_host(const AccessRules& rules, const Request& head) {
  const std::string host = without_port(lower_case(head.header("host")));
  in_addr address{};
  const bool is_address = host.starts_with('[') || inet_pton(AF_INET, host.c_str(), &address) == 1;
  return !rules.checks_host || host.empty() || is_address || is_local(host) ||
         is_listed(rules.hosts, host);
}

bool allows_origin(const AccessRules& rules, const Request& head) {
  const std::string origin = lower_case(head.header("origin"));
  if (origin.starts_with("http://") || origin.starts_with("https://")) {
    const std::string authority = origin.substr(origin.find("//") + 2);
    if (authority == lower_case(head.header("host")) || is_local(without_port(authority))) {
      return true;
    }
  }
  return is_listed(rules.origins, origin);
}

bool has_key(const std::string& key, const Request& head) {
  const auto is_key = [&](std::string_view given) {
    return given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
  };
  const std::string_view authorization = head.header("authorization");
  const auto has_scheme = [&](std::string_view scheme) {
    return lower_case(authorization).starts_with(scheme) &&
           is_key(authorization.substr(scheme.size()));
  };
  // The last is that of OpenPI's client.
  return is_key(head.header("x-api-key")) || has_scheme("bearer ") || has_scheme("api-key ");
}

}  // namespace

std::optional<ApiError> check_access(const AccessRules& rules, const Request& head) {
  if (!allows_host(rules, head)) {
    return ApiError(403, fmt::format("the host {} is not allowed; --allow-host adds one",
                                     printable(head.header("host"))));
  }
  if (head.headers.contains("origin") && !allows_origin(rules, head)) {
    return ApiError(403, fmt::format("the origin {} is not allowed; --allow-origin adds one",
                                     printable(head.header("origin"))));
  }
  // A browser sends no key with its preflight request.
  const bool is_open = rules.api_key.empty() || !needs_key(head.path) || head.method == "OPTIONS";
  if (!is_open && !has_key(rules.api_key, head)) {
    return ApiError(401, "the API key is missing or wrong; send it as a bearer token or x-api-key");
  }
  return std::nullopt;
}

Headers cors_headers(const AccessRules& rules, const Request& head) {
  if (!head.headers.contains("origin") || !allows_origin(rules, head)) {
    return {};
  }
  Headers headers = {{"Access-Control-Allow-Origin", std::string(head.header("origin"))},
                     {"Access-Control-Expose-Headers", "Retry-After"},
                     {"Vary", "Origin"}};
  if (head.method == "OPTIONS") {
    headers.emplace_back("Access-Control-Allow-Methods", "GET, HEAD, POST");
    headers.emplace_back("Access-Control-Allow-Headers",
                         head.header("access-control-request-headers"));
    headers.emplace_back("Access-Control-Max-Age", "600");
  }
  return headers;
}

}  // namespace sloop::server

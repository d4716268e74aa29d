#include "probe/connection.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "base/ascii.h"
#include "base/printable.h"
#include "probe/answer.h"

namespace sloop::probe {
namespace {

constexpr size_t kMostReplyBytes = size_t{16} << 20;
constexpr long kConnectSeconds = 10;

struct Exchange {
  CURL* handle;
  const Connection::Receiver& receive;
  size_t bytes = 0;
  std::string refusal;
  std::exception_ptr failure;  // An exception must not unwind through libcurl.
};

int status_of(CURL* handle) {
  long status = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

size_t take_body(char* data, size_t /*unit*/, size_t size, Exchange* exchange) {
  try {
    exchange->bytes += size;
    if (exchange->bytes > kMostReplyBytes) {
      fail("the reply is larger than the limit of {} MiB", kMostReplyBytes >> 20);
    }
    if (status_of(exchange->handle) / 100 == 2) {
      exchange->receive({data, size});
    } else {
      exchange->refusal.append(data, size);
    }
    return size;
  } catch (...) {
    exchange->failure = std::current_exception();
    return 0;
  }
}

bool is_visible_ascii(std::string_view text) {
  return std::ranges::all_of(text,
                             [](unsigned char letter) { return letter > ' ' && letter < 127; });
}

}  // namespace

std::string base_address(std::string_view url) {
  std::string_view rest = trim(url);
  std::string scheme = "http";
  if (const size_t mark = rest.find("://"); mark != std::string_view::npos) {
    scheme = lower_case(rest.substr(0, mark));
    rest.remove_prefix(mark + 3);
  }
  const std::string_view host = rest.substr(0, rest.find('/'));
  if (host.find('@') != std::string_view::npos || rest.find_first_of("?#") != rest.npos) {
    fail("the address may hold no user name and no query; give a key with --api-key");
  }
  if ((scheme != "http" && scheme != "https") || host.empty() || host.starts_with(':') ||
      !is_visible_ascii(rest)) {
    fail("{} is not an http or https address", printable(url));
  }
  std::string_view path = rest.substr(host.size());
  path = path.substr(0, path.find_last_not_of('/') + 1);
  if (constexpr std::string_view kRoute = "/chat/completions"; path.ends_with(kRoute)) {
    path.remove_suffix(kRoute.size());
  } else if (path.empty()) {
    path = "/v1";
  }
  return fmt::format("{}://{}{}", scheme, host, path);
}

Connection::Connection(std::string base, std::string api_key, int timeout_seconds)
    : base_(std::move(base)),
      api_key_(std::move(api_key)),
      timeout_seconds_(timeout_seconds),
      handle_(curl_easy_init(), curl_easy_cleanup) {
  if (!handle_) {
    fail("cannot start libcurl");
  }
  if (!is_visible_ascii(api_key_)) {
    fail("an API key may hold only visible ASCII characters");
  }
}

void Connection::send(std::string_view path, const std::string& body, const Receiver& receive) {
  CURL* handle = handle_.get();
  const std::string url = base_ + std::string(path);
  Exchange exchange{.handle = handle, .receive = receive};
  std::array<char, CURL_ERROR_SIZE> problem{};
  // Without an empty Expect, libcurl waits a second before a long body if the server ignores it.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(curl_slist_append(nullptr, "Expect:"), "Content-Type: application/json"),
      curl_slist_free_all);

  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "sloop");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT, long{timeout_seconds_});
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, problem.data());
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &exchange);
  if (!api_key_.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, api_key_.c_str());
  }
  if (!body.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body.c_str());
  }

  const CURLcode result = curl_easy_perform(handle);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, nullptr);
  const char* reason = problem[0] == '\0' ? curl_easy_strerror(result) : problem.data();
  const int status = status_of(handle);
  if (exchange.failure) {
    std::rethrow_exception(exchange.failure);
  }
  if (result == CURLE_OPERATION_TIMEDOUT) {
    throw Unreachable(fmt::format("{} took too long (--timeout): {}", url, reason));
  }
  if (result != CURLE_OK && status == 0) {
    throw Unreachable(fmt::format("no answer from {}: {}", url, reason));
  }
  if (result != CURLE_OK) {
    fail("the reply broke off: {}", reason);
  }
  if (status / 100 != 2) {
    refuse(url, status, std::move(exchange.refusal));
  }
}

void Connection::refuse(const std::string& url, int status, std::string body) const {
  // Some servers quote the key that they refuse, and reports get shared.
  for (size_t at = 0; !api_key_.empty() && (at = body.find(api_key_, at)) != body.npos;) {
    std::fill_n(&body[at], api_key_.size(), '*');
    at += api_key_.size();
  }
  std::string message = fmt::format("{} answered {}", url, status);
  const char* redirect = nullptr;
  curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) {
    message += fmt::format(", a redirect to {}, which is not followed", printable(redirect));
  } else if (!trim(body).empty()) {
    message += ": " + printable(error_message(body));
  }
  if (status == 401 || status == 403) {
    message += api_key_.empty() ? "; give a key with --api-key" : "; check the API key";
  }
  throw Refusal(status, message);
}

}  // namespace sloop::probe

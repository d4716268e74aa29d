#include "server/api_error.h"

#include <new>

#include "chat/completion.h"

namespace sloop::server {

ApiError as_api_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const ApiError*>(&error)) {
    return *known;
  }
  if (const auto* too_long = dynamic_cast<const PromptTooLong*>(&error)) {
    // Clients shorten their history on these words.
    return {400,
            fmt::format("This model's maximum context length is {} tokens. "
                        "However, your prompt has {} tokens.",
                        too_long->context_tokens, too_long->prompt_tokens),
            "", "context_length_exceeded"};
  }
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) {
    if (refusal->cause() == Refusal::Cause::queue_full) {
      return {429, error.what()};
    }
    if (refusal->cause() == Refusal::Cause::closed) {
      return {503, error.what()};
    }
  }
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return {503, "the server is out of host memory"};
  }
  return {dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500, error.what()};
}

Response failure_response(const ApiError& error, const Json& body) {
  Response response = {.status = error.status, .body = body.text()};
  if (error.is_worth_retrying()) {
    response.headers.emplace_back("Retry-After", "1");
  } else if (error.status == 401) {
    response.headers.emplace_back("WWW-Authenticate", "Bearer");
  }
  return response;
}

}  // namespace sloop::server

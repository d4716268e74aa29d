#include "server/api_error.h"

#include <new>

#include "engine/request.h"

namespace sloop::server {

ApiError as_api_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const ApiError*>(&error)) {
    return *known;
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

}  // namespace sloop::server

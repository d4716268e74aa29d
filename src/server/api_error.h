#pragma once

#include <exception>
#include <string>
#include <utility>

#include "base/error.h"
#include "server/exchange.h"
#include "server/json.h"

namespace sloop::server {

// Why a request gets no result. Each protocol gives it a shape of its own.
class ApiError : public Error {
 public:
  ApiError(int http_status, const std::string& message, std::string faulty_field = "",
           std::string cause = "")
      : Error(message),
        status(http_status),
        field(std::move(faulty_field)),
        code(std::move(cause)) {}

  [[nodiscard]] bool is_worth_retrying() const { return status == 429 || status == 503; }

  int status;
  std::string field;  // Of the request's body, if one is at fault.
  std::string code;   // For a cause on which clients act.
};

// The status that suits whatever was thrown while a request was read and submitted.
ApiError as_api_error(const std::exception& error);

// With the headers that its status calls for.
Response failure_response(const ApiError& error, const Json& body);

// Words an error as one protocol does.
using ErrorShape = Response (*)(const std::exception& error);

}  // namespace sloop::server

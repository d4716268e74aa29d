#pragma once

#include <string_view>

#include "server/request_fields.h"

namespace sloop::server::responses {

// The body of a Responses request as a neutral one.
Translation read_request(const Body& body, const ModelTraits& model);

// Whether the request's "include" asks for this.
bool includes(const Field& request, std::string_view extra);

}  // namespace sloop::server::responses

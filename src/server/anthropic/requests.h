#pragma once

#include "server/request_fields.h"

namespace sloop::server::anthropic {

// The body of a Messages request as a neutral one.
Translation read_request(const Body& body, const ModelTraits& model);

}  // namespace sloop::server::anthropic

#pragma once

#include <memory>

#include "server/reply_writer.h"
#include "server/request_fields.h"

namespace sloop::server::responses {

// Writes neutral results as a response or its events. Errors have the shape of Chat Completions'.
std::shared_ptr<ReplyWriter> make_writer(Delivery delivery, const Field& request,
                                         const Translation& translation);

}  // namespace sloop::server::responses

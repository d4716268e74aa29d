#pragma once

// Neutral results as the bodies and events of Messages.

#include <exception>
#include <memory>

#include "server/fields.h"
#include "server/reply_writer.h"

namespace sloop::server::anthropic {

std::shared_ptr<ReplyWriter> make_writer(Delivery delivery, const Field& request);

Response shape_error(const std::exception& error);

}  // namespace sloop::server::anthropic

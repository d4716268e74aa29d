#pragma once

#include <vector>

#include "chat/conversation.h"
#include "server/fields.h"

namespace sloop::server::responses {

// A request's "instructions" and "input".
std::vector<Message> read_messages(const Field& body);

}  // namespace sloop::server::responses

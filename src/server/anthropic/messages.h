#pragma once

#include <vector>

#include "chat/conversation.h"
#include "server/fields.h"

namespace sloop::server::anthropic {

// A request's "system" and "messages".
std::vector<Message> read_messages(const Field& body);

}  // namespace sloop::server::anthropic

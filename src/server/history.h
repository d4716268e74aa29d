#pragma once

// Earlier turns, from protocols that send them back as a series of blocks.

#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "server/fields.h"

namespace sloop::server {

// For a block whose "type" is none that can be shown to a model.
[[noreturn]] void refuse_type(const Field& block);

// A call's arguments, given as JSON or as a string of it, which may be broken.
std::string read_arguments(const Field& arguments);

// The message that the assistant's next block belongs to: the last one, or else a new one.
Message& current_reply(std::vector<Message>& messages);

// Reasoning opens a reply, so after an answer or a call it opens another.
void add_reasoning(std::vector<Message>& messages, const std::string& reasoning);

// Lets the reply carry on a last message of the assistant's.
void continue_last_reply(Conversation& conversation);

// Reasoning as an opaque string, which clients send back even where they keep no text. It is
// encoded, not encrypted, and so it outlives the server.
std::string seal_reasoning(std::string_view reasoning);
// Empty for another server's string.
std::string unseal_reasoning(std::string_view sealed);

}  // namespace sloop::server

#pragma once

#include <string_view>

#include "chat/conversation.h"

namespace sloop {

namespace jinja {
class Value;
}

// Reads OpenAI-style messages: a JSON array, or an object with "messages" and perhaps "tools",
// "chat_template_kwargs", "enable_thinking" and "reasoning_effort". An error starts with `source`
// (a file name, say) and names the message at fault.
Conversation read_messages_json(std::string_view json, std::string_view source);

// The same for JSON that is already parsed. An error names the message at fault.
Conversation read_conversation(const jinja::Value& root);

}  // namespace sloop

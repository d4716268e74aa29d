#pragma once

// The bodies of Chat Completions and Completions as neutral requests.

#include "server/request_fields.h"

namespace sloop::server::openai {

struct Streaming {
  bool wanted = false;
  bool include_usage = false;     // In a last chunk.
  bool continuous_usage = false;  // Each chunk of a reply has the usage so far.
};

Streaming read_streaming(const Body& body);
std::vector<Message> read_messages(const Field& messages);
Translation read_chat_request(const Body& body, const ModelTraits& model);
Translation read_text_request(const Body& body, const ModelTraits& model);

// These two read the spelling of Responses as well. The first reads "parallel_tool_calls" too.
ToolChoice read_tool_choice(const Body& body, const Toolbox& tools);
void read_output_format(const Field& format, Translation& translation);

}  // namespace sloop::server::openai

#pragma once

// Neutral results as Ollama's bodies and lines.

#include <exception>
#include <memory>
#include <string_view>

#include "server/ollama/requests.h"
#include "server/reply_writer.h"

namespace sloop::server::ollama {

std::shared_ptr<ReplyWriter> make_writer(Delivery delivery, Endpoint endpoint,
                                         const CompletionRequest& request);

// For a request that asks for no text.
Json empty_reply(Endpoint endpoint, std::string_view model, std::string_view done_reason);

Response shape_error(const std::exception& error);

}  // namespace sloop::server::ollama

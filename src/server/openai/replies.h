#pragma once

// Neutral results as the bodies of Chat Completions and Completions.

#include <exception>
#include <memory>

#include "server/openai/requests.h"
#include "server/reply_writer.h"

namespace sloop::server::openai {

std::shared_ptr<ReplyWriter> make_writer(Delivery delivery, const CompletionRequest& request,
                                         Streaming streaming);

Response shape_error(const std::exception& error);

}  // namespace sloop::server::openai

#pragma once

// Neutral results as the bodies of Chat Completions and Completions.

#include <exception>
#include <memory>

#include "server/reply_writer.h"

namespace sloop::server::openai {

// `include_usage` ends a stream with a chunk that has the usage.
std::shared_ptr<ReplyWriter> make_writer(Delivery delivery, const CompletionRequest& request,
                                         bool include_usage);

Response shape_error(const std::exception& error);

}  // namespace sloop::server::openai

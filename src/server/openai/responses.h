#pragma once

// Neutral results as OpenAI's response bodies.

#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "chat/completion.h"
#include "server/exchange.h"
#include "server/openai/requests.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop::server::openai {

// Writes the replies to one request. The tokenizer must outlive it.
std::shared_ptr<ReplyListener> make_reply_writer(Endpoint endpoint, Delivery delivery,
                                                 const CompletionRequest& request,
                                                 std::string model, const Tokenizer& tokenizer,
                                                 std::shared_ptr<Responder> responder);

Response error_response(const std::exception& error);

struct ModelCard {
  std::string name;
  int context_tokens = 0;
  int64_t created = 0;  // In Unix time.
};

Response model_response(const ModelCard& model);
Response model_list_response(const ModelCard& model);

// These two are not OpenAI's, but its clients look for them beside it.
Response tokenize_response(std::span<const int32_t> tokens, int context_tokens);
Response detokenize_response(std::string_view text);

}  // namespace sloop::server::openai

#pragma once

// The parts of a request that every protocol has. They are read under Chat Completions' names as
// well as the protocol's own, so the server's defaults and extensions hold for all.

#include <optional>
#include <string>
#include <vector>

#include "chat/completion.h"
#include "server/fields.h"
#include "server/toolbox.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop::server {

// What the model brings to a request.
struct ModelTraits {
  const Tokenizer* tokenizer = nullptr;
  int vocabulary = 0;
  SamplingSettings sampling_defaults;
};

// A request in neutral terms, and what leads back to the client's.
struct Translation {
  CompletionRequest request;
  Toolbox tools;
  Field schema;  // Where the output's schema was given.

  // Only for a chat.
  ChatInput& chat() { return std::get<ChatInput>(request.input); }
};

// Sampling, limits and stops. The input is an empty chat.
CompletionRequest read_generation(const Body& body, const ModelTraits& model);

// A flag with "top_logprobs", or a count.
std::optional<int> read_logprobs(const Body& body);

// Every spelling of how to think, and "chat_template_kwargs". What is absent is left as it is.
void read_template_options(const Body& body, ChatInput& input);
// A level, or "none". Either also decides whether to think.
void read_effort(const Field& field, ChatInput& input);

// An absent schema allows any JSON object.
void require_json(const Field& schema, Translation& translation);

}  // namespace sloop::server

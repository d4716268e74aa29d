#pragma once

// OpenAI's request bodies as neutral requests.

#include <initializer_list>
#include <string_view>

#include "chat/completion.h"
#include "server/fields.h"

namespace sloop::server::openai {

// A request's own fields, over the server's defaults.
struct Body {
  Field own;
  Field defaults;

  Field operator[](std::string_view name) const { return any_of({name}); }
  // For a field that has several names.
  [[nodiscard]] Field any_of(std::initializer_list<std::string_view> names) const;
};

// What the model brings to a request.
struct ModelTraits {
  int vocabulary = 0;
  SamplingSettings sampling_defaults;
};

enum class Endpoint : bool { chat, text };

struct Delivery {
  bool stream = false;
  bool include_usage = false;  // In a last chunk of the stream.
};

CompletionRequest read_request(Endpoint endpoint, const Body& body, const ModelTraits& model);
ChatInput read_chat_input(const Body& body);
Delivery read_delivery(const Body& body);

}  // namespace sloop::server::openai

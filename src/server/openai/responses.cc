#include "server/openai/responses.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <iterator>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "server/api_error.h"
#include "text/utf8.h"

namespace sloop::server::openai {
namespace {

using nlohmann::json;

// JSON has no infinity. This is what OpenAI writes for it.
constexpr float kLeastLogprob = -9999;

// A message may quote a client's broken UTF-8.
std::string dump(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string event(const json& value) {
  return fmt::format("data: {}\n\n", dump(value));
}

json text_or_null(const std::string& text) {
  return text.empty() ? json() : json(text);
}

json error_json(const ApiError& error, std::string code = "") {
  std::string type = error.status >= 500 ? "server_error" : "invalid_request_error";
  if (error.status == 401) {
    code = "invalid_api_key";
  } else if (error.status == 429) {
    type = "rate_limit_error";
    code = "rate_limit_exceeded";
  }
  return {{"error",
           {{"message", error.what()},
            {"type", type},
            {"param", text_or_null(error.field)},
            {"code", text_or_null(code)}}}};
}

json model_json(const ModelCard& model) {
  return {{"id", model.name},
          {"object", "model"},
          {"created", model.created},
          {"owned_by", "sloop"},
          {"max_model_len", model.context_tokens}};
}

json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.generated_tokens},
          {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

json finish_reason(std::optional<Ending> ending) {
  return ending ? json(ending == Ending::length ? "length" : "stop") : json();
}

float finite(float logprob) {
  return logprob > kLeastLogprob ? logprob : kLeastLogprob;
}

bool is_utf8(std::string_view bytes) {
  for (size_t position = 0; position < bytes.size();) {
    const Character character = character_at(bytes, position);
    if (!character.valid()) {
      return false;
    }
    position += character.size;
  }
  return true;
}

// A token that holds part of a character is spelled like bytes:\xf0\x9f.
std::string token_name(std::string_view bytes) {
  if (is_utf8(bytes)) {
    return std::string(bytes);
  }
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) {
    name += fmt::format("\\x{:02x}", byte);
  }
  return name;
}

json chat_token(std::string_view bytes, float logprob) {
  return {{"token", token_name(bytes)},
          {"logprob", finite(logprob)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

json chat_logprobs(const std::vector<ScoredToken>& tokens, const Tokenizer& tokenizer) {
  json content = json::array();
  for (const ScoredToken& token : tokens) {
    const TokenLogprobs& logprobs = token.logprobs.value();
    json entry = chat_token(token.bytes, logprobs.chosen.value);
    json& likeliest = entry["top_logprobs"] = json::array();
    for (const TokenValue& other : logprobs.likeliest) {
      likeliest.push_back(chat_token(tokenizer.bytes_of(other.token), other.value));
    }
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

// `offset` counts the characters of the reply so far.
json text_logprobs(const std::vector<ScoredToken>& tokens, const Tokenizer& tokenizer,
                   size_t& offset) {
  json names = json::array();
  json values = json::array();
  json alternatives = json::array();
  json offsets = json::array();
  for (const ScoredToken& token : tokens) {
    const std::string name = token_name(tokenizer.bytes_of(token.token));
    json value;
    json likeliest;
    if (token.logprobs) {
      value = finite(token.logprobs->chosen.value);
      for (const TokenValue& other : token.logprobs->likeliest) {
        likeliest.emplace(token_name(tokenizer.bytes_of(other.token)), finite(other.value));
      }
      likeliest.emplace(name, value);
    }
    names.push_back(name);
    values.push_back(std::move(value));
    alternatives.push_back(std::move(likeliest));
    offsets.push_back(offset);
    offset += std::ranges::count_if(token.bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
  }
  return {{"tokens", std::move(names)},
          {"token_logprobs", std::move(values)},
          {"top_logprobs", std::move(alternatives)},
          {"text_offset", std::move(offsets)}};
}

// The JSON of one request's replies, whole or in chunks.
class ReplyShape {
 public:
  ReplyShape(Endpoint endpoint, bool streamed, bool scored, std::string model,
             const Tokenizer& tokenizer)
      : is_chat_(endpoint == Endpoint::chat),
        streamed_(streamed),
        scored_(scored),
        model_(std::move(model)),
        tokenizer_(&tokenizer) {
    std::random_device entropy;
    id_ = fmt::format("{}-{:08x}{:08x}{:08x}", is_chat_ ? "chatcmpl" : "cmpl", entropy(), entropy(),
                      entropy());
  }

  [[nodiscard]] bool is_chat() const { return is_chat_; }

  [[nodiscard]] json envelope(json choices) const {
    const char* chat_object = streamed_ ? "chat.completion.chunk" : "chat.completion";
    return {{"id", id_},
            {"object", is_chat_ ? chat_object : "text_completion"},
            {"created", created_},
            {"model", model_},
            {"choices", std::move(choices)}};
  }

  json choice(const ReplyDelta& reply) {
    json choice = {{"index", reply.index},
                   {"logprobs", logprobs(reply)},
                   {"finish_reason", finish_reason(reply.ending)}};
    if (!is_chat_) {
      choice["text"] = reply.text;
      return choice;
    }
    json& message = choice[streamed_ ? "delta" : "message"] = json::object();
    if (!streamed_) {
      message = {{"role", "assistant"}, {"content", reply.text}, {"refusal", nullptr}};
    } else if (!reply.text.empty()) {
      message["content"] = reply.text;
    }
    if (!reply.reasoning.empty()) {
      message["reasoning_content"] = reply.reasoning;
    }
    return choice;
  }

 private:
  json logprobs(const ReplyDelta& reply) {
    if (!scored_ || (streamed_ && reply.tokens.empty())) {
      return nullptr;
    }
    return is_chat_ ? chat_logprobs(reply.tokens, *tokenizer_)
                    : text_logprobs(reply.tokens, *tokenizer_, text_offsets_[reply.index]);
  }

  bool is_chat_;
  bool streamed_;
  bool scored_;
  std::string model_;
  const Tokenizer* tokenizer_;
  std::string id_;
  int64_t created_ = std::time(nullptr);
  std::map<int, size_t> text_offsets_;
};

class WholeWriter final : public ReplyListener {
 public:
  WholeWriter(ReplyShape shape, std::shared_ptr<Responder> responder)
      : shape_(std::move(shape)), responder_(std::move(responder)) {}

  void accepted(int replies, std::function<void()> cancel) override {
    replies_.resize(replies);
    responder_->on_abandoned(std::move(cancel));
  }

  void progress(ReplyDelta delta) override {
    ReplyDelta& reply = replies_[delta.index];
    reply.index = delta.index;
    reply.reasoning += delta.reasoning;
    reply.text += delta.text;
    std::ranges::move(delta.tokens, std::back_inserter(reply.tokens));
    reply.ending = delta.ending;
  }

  void finished(const Usage& usage) override {
    json choices;
    for (const ReplyDelta& reply : replies_) {
      choices.push_back(shape_.choice(reply));
    }
    json body = shape_.envelope(std::move(choices));
    body["usage"] = usage_json(usage);
    responder_->send({.body = dump(body)});
  }

  void failed(const std::string& reason) override {
    responder_->send(error_response(ApiError(503, reason)));
  }

 private:
  ReplyShape shape_;
  std::shared_ptr<Responder> responder_;
  std::vector<ReplyDelta> replies_;
};

class StreamWriter final : public ReplyListener {
 public:
  StreamWriter(ReplyShape shape, bool include_usage, std::shared_ptr<Responder> responder)
      : shape_(std::move(shape)), include_usage_(include_usage), responder_(std::move(responder)) {}

  void accepted(int replies, std::function<void()> cancel) override {
    Response head = {.content_type = "text/event-stream",
                     .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}};
    for (int index = 0; index < replies && shape_.is_chat(); ++index) {
      json opening = shape_.choice({.index = index});
      opening["delta"] = {{"role", "assistant"}, {"content", ""}};
      head.body += chunk(std::move(opening));
    }
    // Some clients do not count an SSE comment as a sign of life, so the heartbeat is a real chunk.
    responder_->begin(std::move(head), chunk(shape_.choice({})));
    responder_->on_abandoned(std::move(cancel));
  }

  void progress(ReplyDelta delta) override { responder_->write(chunk(shape_.choice(delta))); }

  void finished(const Usage& usage) override {
    json last = shape_.envelope(json::array());
    last["usage"] = usage_json(usage);
    responder_->write((include_usage_ ? event(last) : "") + "data: [DONE]\n\n");
    responder_->end();
  }

  void failed(const std::string& reason) override {
    responder_->write(event(error_json(ApiError(503, reason))));
    responder_->end();
  }

 private:
  [[nodiscard]] std::string chunk(json choice) const {
    json body = shape_.envelope(json::array({std::move(choice)}));
    if (include_usage_) {
      body["usage"] = nullptr;
    }
    return event(body);
  }

  ReplyShape shape_;
  bool include_usage_;
  std::shared_ptr<Responder> responder_;
};

}  // namespace

std::shared_ptr<ReplyListener> make_reply_writer(Endpoint endpoint, Delivery delivery,
                                                 const CompletionRequest& request,
                                                 std::string model, const Tokenizer& tokenizer,
                                                 std::shared_ptr<Responder> responder) {
  ReplyShape shape(endpoint, delivery.stream, request.logprobs.has_value(), std::move(model),
                   tokenizer);
  if (delivery.stream) {
    return std::make_shared<StreamWriter>(std::move(shape), delivery.include_usage,
                                          std::move(responder));
  }
  return std::make_shared<WholeWriter>(std::move(shape), std::move(responder));
}

Response error_response(const std::exception& error) {
  if (const auto* too_long = dynamic_cast<const PromptTooLong*>(&error)) {
    const std::string message = fmt::format(
        "This model's maximum context length is {} tokens. However, your prompt has {} tokens.",
        too_long->context_tokens, too_long->prompt_tokens);
    return {.status = 400, .body = dump(error_json({400, message}, "context_length_exceeded"))};
  }
  const ApiError known = as_api_error(error);
  Response response = {.status = known.status, .body = dump(error_json(known))};
  if (known.is_worth_retrying()) {
    response.headers.emplace_back("Retry-After", "1");
  } else if (known.status == 401) {
    response.headers.emplace_back("WWW-Authenticate", "Bearer");
  }
  return response;
}

Response model_response(const ModelCard& model) {
  return {.body = dump(model_json(model))};
}

Response model_list_response(const ModelCard& model) {
  return {.body = dump({{"object", "list"}, {"data", json::array({model_json(model)})}})};
}

Response tokenize_response(std::span<const int32_t> tokens, int context_tokens) {
  return {.body = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})", tokens.size(),
                              context_tokens, fmt::join(tokens, ","))};
}

Response detokenize_response(std::string_view text) {
  return {.body = dump({{"prompt", text}, {"content", text}})};
}

}  // namespace sloop::server::openai

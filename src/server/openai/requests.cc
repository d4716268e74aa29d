#include "server/openai/requests.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <random>

#include "chat/messages_json.h"
#include "server/api_error.h"
#include "text/jinja/printing.h"

namespace sloop::server::openai {
namespace {

constexpr int kLargest = std::numeric_limits<int>::max();
constexpr int kMaxReplies = 256;  // Of one request: its prompts times `n`.
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
constexpr int kTextMaxTokens = 16;  // The protocol's default for /v1/completions.

// A field that would change the result, and the values of it that do not.
struct Unsupported {
  std::string_view name;
  std::vector<std::string_view> harmless;
};

// OpenAI's own, then those that clients send to other servers. Any field that is neither read nor
// listed here is taken for a hint.
const std::vector<Unsupported> kUnsupported = {
    {"audio", {}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"functions", {"[]"}},
    {"modalities", {R"(["text"])", "[]"}},
    {"moderation", {}},
    {"response_format", {R"({"type": "text"})", "{}"}},
    {"suffix", {R"("")"}},
    {"tool_choice", {R"("none")", R"("auto")"}},
    {"web_search_options", {}},

    {"allowed_token_ids", {}},
    {"bad_words", {"[]"}},
    {"chat_template", {}},
    {"continue_final_message", {"false"}},
    {"documents", {"[]"}},
    {"dry_multiplier", {"0", "0.0"}},
    {"dynatemp_range", {"0", "0.0"}},
    {"grammar", {R"("")"}},
    {"guided_choice", {}},
    {"guided_grammar", {}},
    {"guided_json", {}},
    {"guided_regex", {}},
    {"include_stop_str_in_output", {"false"}},
    {"json_schema", {}},
    {"min_tokens", {"0"}},
    {"mirostat", {"0"}},
    {"prompt_logprobs", {}},
    {"skip_special_tokens", {"true"}},
    {"structured_outputs", {}},
    {"top_a", {"0", "0.0"}},
    {"truncate_prompt_tokens", {}},
    {"typical_p", {"1", "1.0"}},
    {"use_beam_search", {"false"}},
    {"xtc_probability", {"0", "0.0"}},
};

void refuse_unsupported(const Body& body) {
  for (const auto& [name, harmless] : kUnsupported) {
    const Field field = body[name];
    if (field && std::ranges::count(harmless, field.json()) == 0) {
      field.refuse(harmless.empty()
                       ? "is not supported"
                       : fmt::format("is supported only as {}", fmt::join(harmless, " or ")));
    }
  }
  // A call would come back as the model's raw markup, which no client expects.
  if (body["tools"].value().truthy() && body["tool_choice"].text() != "none") {
    body["tools"].refuse(R"(needs "tool_choice": "none", since tool calls are not supported)");
  }
}

// As in other servers, -1 is no limit.
std::optional<int> read_limit(const Field& field) {
  const std::optional<int> limit = field.integer(-1, kLargest);
  return limit == -1 ? std::nullopt : limit;
}

uint64_t read_seed(const Field& field) {
  const std::optional<uint64_t> seed = field.bits();
  if (seed && field.value().number() != -1) {
    return *seed;
  }
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

SamplingSettings read_sampling(const Body& body, const SamplingSettings& model) {
  const Field repetition = body.any_of({"repetition_penalty", "repeat_penalty"});
  return {.temperature = body["temperature"].number(0, 100).value_or(model.temperature),
          .top_k = std::max(body["top_k"].integer(-1, kLargest).value_or(model.top_k), 0),
          .top_p = body["top_p"].number(0, 1).value_or(model.top_p),
          .min_p = body["min_p"].number(0, 1).value_or(model.min_p),
          .presence_penalty =
              body["presence_penalty"].number(-100, 100).value_or(model.presence_penalty),
          .frequency_penalty =
              body["frequency_penalty"].number(-100, 100).value_or(model.frequency_penalty),
          .repetition_penalty = repetition.number(0.01, 100).value_or(model.repetition_penalty),
          .seed = read_seed(body["seed"])};
}

std::vector<TokenValue> read_logit_bias(const Field& field, int vocabulary) {
  std::vector<TokenValue> biases;
  for (const auto& [key, bias] : field.members()) {
    int32_t token = -1;
    std::from_chars(key.data(), key.data() + key.size(), token);
    if (token < 0 || token >= vocabulary || std::to_string(token) != key) {
      bias.refuse(fmt::format("is not named by a token id below {}", vocabulary));
    }
    biases.push_back({token, bias.number(-100, 100).value_or(0)});
  }
  return biases;
}

std::vector<std::string> read_stop_strings(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& item : field.is_list() ? field.items(kMaxStops) : std::vector{field}) {
    if (std::optional<std::string> stop = item.text()) {
      if (stop->size() > kMaxStopBytes) {
        item.refuse(fmt::format("is longer than the limit of {} bytes", kMaxStopBytes));
      }
      stops.push_back(std::move(*stop));
    }
  }
  return stops;
}

std::vector<int32_t> read_stop_tokens(const Field& field, int vocabulary) {
  std::vector<int32_t> tokens = field.tokens(vocabulary);
  if (tokens.size() > kMaxStops) {
    field.refuse(fmt::format("has more than the limit of {} tokens", kMaxStops));
  }
  return tokens;
}

// A chat has a flag and "top_logprobs", and a text completion has a count. Both work for both.
std::optional<int> read_logprobs(const Body& body) {
  const Field wanted = body["logprobs"];
  if (wanted && !wanted.value().is<bool>()) {
    return wanted.integer(0, kMaxAlternatives);
  }
  const int alternatives = body["top_logprobs"].integer(0, kMaxAlternatives).value_or(0);
  return wanted.flag().value_or(alternatives > 0) ? std::optional(alternatives) : std::nullopt;
}

void read_effort(const Field& field, ChatInput& input) {
  const std::optional<std::string> name = field.text();
  if (!name) {
    return;
  }
  const auto* level = std::ranges::find(kEffortNames, *name);
  if (level != kEffortNames.end()) {
    input.effort = static_cast<Effort>(level - kEffortNames.begin());
  } else if (name != "none") {
    field.refuse_as_not(fmt::format("one of none, {}", fmt::join(kEffortNames, ", ")));
  }
  input.conversation.thinking = name == "none" ? Thinking::off : Thinking::on;
}

// Clients have many ways to say how to think. What is read last holds.
void read_thinking(const Field& layer, ChatInput& input) {
  const Field options = layer["chat_template_kwargs"];
  for (const Field& effort :
       {options["reasoning_effort"], layer["reasoning"]["effort"], layer["reasoning_effort"]}) {
    read_effort(effort, input);
  }
  Thinking& thinking = input.conversation.thinking;
  if (const std::optional<std::string> type = layer["thinking"]["type"].text()) {
    thinking = type == "disabled" ? Thinking::off : Thinking::on;
  }
  for (const Field& enable :
       {options["enable_thinking"], layer["reasoning"]["enabled"], layer["enable_thinking"]}) {
    if (const std::optional<bool> on = enable.flag()) {
      thinking = *on ? Thinking::on : Thinking::off;
    }
  }
  for (const Field& budget : {layer["thinking"]["budget_tokens"], layer["reasoning"]["max_tokens"],
                              layer["thinking_token_budget"]}) {
    input.thinking_budget = budget ? read_limit(budget) : input.thinking_budget;
  }
}

Conversation read_messages(const Body& body) {
  const Field messages = body["messages"];
  if (!messages.is_list()) {
    messages.refuse_as_not("a list of messages");
  }
  jinja::Dict root;
  root.set("messages", messages.value());
  root.set("tools", body["tools"].value());
  try {
    return read_conversation(std::move(root));
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "messages");
  }
}

RawPrompt read_prompt(const Field& field, int vocabulary) {
  if (!field.is_text() && !field.is_list()) {
    field.refuse_as_not("a string or a list of token ids");
  }
  return field.is_text() ? RawPrompt(*field.text()) : field.tokens(vocabulary);
}

RawInput read_raw_input(const Body& body, int choices, int vocabulary) {
  const Field prompt = body["prompt"];
  const auto* list = prompt.value().get_if<jinja::List>();
  const bool has_several = list != nullptr && !list->items.empty() && !list->items[0].is_number();
  RawInput input = {.echo = body["echo"].flag().value_or(false)};
  for (const Field& one : has_several ? prompt.items(kMaxReplies / choices) : std::vector{prompt}) {
    input.prompts.push_back(read_prompt(one, vocabulary));
  }
  return input;
}

}  // namespace

Field Body::any_of(std::initializer_list<std::string_view> names) const {
  for (const Field* layer : {&own, &defaults}) {
    for (const std::string_view name : names) {
      if (Field field = (*layer)[name]) {
        return field;
      }
    }
  }
  return own[*names.begin()];
}

CompletionRequest read_request(Endpoint endpoint, const Body& body, const ModelTraits& model) {
  refuse_unsupported(body);
  const Field max_tokens = body.any_of({"max_completion_tokens", "max_tokens"});
  CompletionRequest request = {
      .choices = body["n"].integer(1, kMaxReplies).value_or(1),
      .sampling = read_sampling(body, model.sampling_defaults),
      .logit_bias = read_logit_bias(body["logit_bias"], model.vocabulary),
      .max_tokens = read_limit(max_tokens),
      .stop_strings = read_stop_strings(body["stop"]),
      .stop_tokens = read_stop_tokens(body["stop_token_ids"], model.vocabulary),
      .ignore_end_of_text = body["ignore_eos"].flag().value_or(false),
      .logprobs = read_logprobs(body)};
  if (body["best_of"].integer(1, kLargest).value_or(1) > request.choices) {
    body["best_of"].refuse(R"(is not supported above "n")");
  }

  if (endpoint == Endpoint::text) {
    request.input = read_raw_input(body, request.choices, model.vocabulary);
    request.max_tokens = max_tokens ? request.max_tokens : kTextMaxTokens;
  } else if (body.own["echo"].flag() == true) {
    body.own["echo"].refuse("is supported only by /v1/completions");
  } else {
    request.input = read_chat_input(body);
  }
  return request;
}

ChatInput read_chat_input(const Body& body) {
  ChatInput input = {.conversation = read_messages(body)};
  jinja::Dict options;
  for (const Field& layer : {body.defaults, body.own}) {
    read_thinking(layer, input);
    for (const auto& [name, option] : layer["chat_template_kwargs"].members()) {
      if (name != "reasoning_effort") {
        options.set(name, option.value());
      }
    }
  }
  input.conversation.template_options = jinja::to_json(std::move(options)).view();
  input.conversation.open_reply = body["add_generation_prompt"].flag().value_or(true);
  return input;
}

Delivery read_delivery(const Body& body) {
  return {.stream = body["stream"].flag().value_or(false),
          .include_usage = body["stream_options"]["include_usage"].flag().value_or(false)};
}

}  // namespace sloop::server::openai

#include "server/request_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <random>
#include <utility>
#include <variant>

#include "text/jinja/printing.h"

namespace sloop::server {
namespace {

constexpr int kLargest = std::numeric_limits<int>::max();
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;

// Those that clients send to other servers.
const std::vector<Unsupported> kUnsupportedSampling = {
    {"allowed_token_ids", {}},
    {"bad_words", {"[]"}},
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
    {"tfs_z", {"1", "1.0"}},
    {"top_a", {"0", "0.0"}},
    {"truncate_prompt_tokens", {}},
    {"typical_p", {"1", "1.0"}},
    {"use_beam_search", {"false"}},
    {"xtc_probability", {"0", "0.0"}},
};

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

// Clients have many ways to say how to think. What is read last holds.
void read_thinking(const Field& layer, ChatInput& input) {
  const Field options = layer["chat_template_kwargs"];
  for (const Field& effort :
       {options["reasoning_effort"], layer["reasoning"]["effort"], layer["reasoning_effort"]}) {
    read_effort(effort, input);
  }
  Thinking& thinking = input.conversation.thinking;
  if (const std::optional<std::string> type =
          layer["thinking"]["type"].one_of({"enabled", "adaptive", "between_tools", "disabled"})) {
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

}  // namespace

CompletionRequest read_generation(const Body& body, const ModelTraits& model) {
  refuse_unsupported(body, kUnsupportedSampling);
  return {.sampling = read_sampling(body, model.sampling_defaults),
          .logit_bias = read_logit_bias(body["logit_bias"], model.vocabulary),
          .max_tokens =
              read_limit(body.any_of({"max_completion_tokens", "max_output_tokens", "max_tokens"})),
          .stop_strings = read_stop_strings(body.any_of({"stop", "stop_sequences"})),
          .stop_tokens = read_stop_tokens(body["stop_token_ids"], model.vocabulary),
          .ignore_end_of_text = body["ignore_eos"].flag().value_or(false)};
}

std::optional<int> read_logprobs(const Body& body) {
  const Field wanted = body["logprobs"];
  if (wanted && !wanted.value().is<bool>()) {
    return wanted.integer(0, kMaxAlternatives);
  }
  const int alternatives = body["top_logprobs"].integer(0, kMaxAlternatives).value_or(0);
  return wanted.flag().value_or(alternatives > 0) ? std::optional(alternatives) : std::nullopt;
}

void read_template_options(const Body& body, ChatInput& input) {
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

void require_json(const Field& schema, Translation& translation) {
  OutputFormat& output = std::visit([](auto& input) -> OutputFormat& { return input.output; },
                                    translation.request.input);
  if (!schema) {
    output = {.kind = OutputFormat::Kind::json_object};
  } else if (schema.is_object()) {
    output = {.kind = OutputFormat::Kind::json_schema, .schema = schema.json()};
  } else {
    schema.refuse_as_not("a JSON Schema object");
  }
  translation.schema = schema;
}

}  // namespace sloop::server

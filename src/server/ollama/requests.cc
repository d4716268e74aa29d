#include "server/ollama/requests.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <limits>
#include <map>
#include <utility>

#include "base/error.h"
#include "server/history.h"
#include "server/openai/requests.h"
#include "text/tokenizer/stream_decoder.h"

namespace sloop::server::ollama {
namespace {

constexpr int kLargest = std::numeric_limits<int>::max();

const std::vector<Unsupported> kUnsupported = {
    {"_debug_render_only", {"false"}},
    {"suffix", {R"("")"}},
    {"template", {R"("")"}},
};

// All of these need a template.
const std::vector<Unsupported> kNotForRawPrompts = {
    {"context", {"[]"}},
    {"images", {"[]"}},
    {"system", {R"("")"}},
};

// Those that size or place the model, such as num_ctx, were settled when the server started.
CompletionRequest read_options(const Body& body, const ModelTraits& model) {
  const Field options = body.own["options"];
  CompletionRequest request = read_generation({options, body.defaults}, model);
  if (const std::optional<int> limit = options["num_predict"].integer(-2, kLargest)) {
    request.max_tokens = *limit > 0 ? limit : std::nullopt;
  }

  const Field window = options["repeat_last_n"];
  const int penalised_tokens = window.integer(-1, kLargest).value_or(-1);
  SamplingSettings& sampling = request.sampling;
  if (penalised_tokens == 0) {
    sampling.repetition_penalty = 1;
    sampling.presence_penalty = sampling.frequency_penalty = 0;
  } else if (penalised_tokens > 0 &&
             (sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
              sampling.frequency_penalty != 0)) {
    window.refuse("is supported only as -1 or 0, since a penalty covers the whole context");
  }
  request.logprobs = read_logprobs({.own = body.own});
  return request;
}

std::vector<ContentPart> read_content(const Field& message, const char* text) {
  std::vector<ContentPart> content;
  for (const Field& image : message["images"].items()) {
    content.push_back({ContentPart::Kind::image, image.required_text()});
  }
  for (const Field& video : message["videos"].items()) {
    content.push_back({ContentPart::Kind::video, video.required_text()});
  }
  content.push_back({.value = message[text].text().value_or("")});
  return content;
}

ToolCall read_call(const Field& call) {
  const Field function = call["function"];
  return {.id = call["id"].text().value_or(""),
          .name = function["name"].required_text(),
          .arguments = read_arguments(function["arguments"])};
}

Role read_role(const Field& field) {
  static const std::map<std::string, Role> roles = {{"system", Role::system},
                                                    {"developer", Role::system},
                                                    {"user", Role::user},
                                                    {"assistant", Role::assistant},
                                                    {"tool", Role::tool}};
  const jinja::String name(field.required_text());
  const auto role = roles.find(std::string(change_case(name, jinja::LetterCase::lower).view()));
  if (role == roles.end()) {
    field.refuse_as_not("one of system, user, assistant, tool");
  }
  return role->second;
}

Message read_message(const Field& field) {
  Message message = {.role = read_role(field["role"]),
                     .content = read_content(field, "content"),
                     .reasoning = field["thinking"].text(),
                     .tool_call_id = field["tool_call_id"].text().value_or(""),
                     .name = field["tool_name"].text().value_or("")};
  std::ranges::transform(field["tool_calls"].items(), std::back_inserter(message.tool_calls),
                         read_call);
  return message;
}

std::vector<Message> read_messages(const Field& field) {
  std::vector<Message> messages;
  std::ranges::transform(field.items(), std::back_inserter(messages), read_message);
  return messages;
}

// A reply's "context" is the tokens of its conversation as JSON, so that any template can go on
// from it.
std::vector<Message> read_context(const Field& field, const Tokenizer& tokenizer) {
  const std::vector<int32_t> tokens = field.tokens(tokenizer.size());
  if (tokens.empty()) {
    return {};
  }
  try {
    return read_messages(Field::parse(decode(tokenizer, tokens), "the context")["messages"]);
  } catch (const Error&) {
    field.refuse("is not from a reply of this model on this server");
  }
}

std::vector<Message> read_prompt(const Field& body, const Tokenizer& tokenizer) {
  std::vector<Message> messages = read_context(body["context"], tokenizer);
  if (std::string system = body["system"].text().value_or(""); !system.empty()) {
    if (messages.empty() || messages.front().role != Role::system) {
      messages.emplace(messages.begin());
    }
    messages.front() = text_message(Role::system, std::move(system));
  }
  messages.push_back({.content = read_content(body, "prompt")});
  return messages;
}

void read_think(const Field& think, ChatInput& input) {
  if (think.is_text()) {
    read_effort(think, input);
  } else if (think) {
    input.conversation.thinking = *think.flag() ? Thinking::on : Thinking::off;
  }
}

void read_format(const Field& format, Translation& translation) {
  if (!format.is_text()) {
    return format ? require_json(format, translation) : void();
  }
  if (format.text() == "json") {
    require_json({}, translation);
  } else if (format.text() != "") {
    format.refuse_as_not(R"("json" or a JSON Schema object)");
  }
}

// Go's form: a sign, then numbers that each have a unit. A lone number is seconds.
std::optional<double> parse_duration(std::string_view text) {
  static const std::map<std::string_view, double> units = {
      {"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  const double sign = text.starts_with('-') ? -1 : 1;
  text.remove_prefix(text.starts_with('-') || text.starts_with('+') ? 1 : 0);
  std::optional<double> seconds;
  while (!text.empty()) {
    double count = 0;
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), count, std::chars_format::fixed);
    text.remove_prefix(end - text.data());
    const std::string_view name = text.substr(0, text.find_first_of("0123456789."));
    const auto unit = units.find(name.empty() && !seconds ? "s" : name);
    if (error != std::errc() || !std::isfinite(count) || count < 0 || unit == units.end()) {
      return std::nullopt;
    }
    seconds = seconds.value_or(0) + sign * count * unit->second;
    text.remove_prefix(name.size());
  }
  return seconds;
}

}  // namespace

bool is_empty(Endpoint endpoint, const Field& body) {
  if (endpoint == Endpoint::chat) {
    return body["messages"].items().empty();
  }
  return body["prompt"].text().value_or("").empty() && body["images"].items().empty();
}

Translation read_request(Endpoint endpoint, const Body& body, const ModelTraits& model) {
  const Field& own = body.own;
  refuse_unsupported({.own = own}, kUnsupported);
  Translation translation = {.request = read_options(body, model)};
  if (endpoint == Endpoint::generate && own["raw"].flag() == true) {
    refuse_unsupported({.own = own}, kNotForRawPrompts, R"( with "raw")");
    translation.request.input = RawInput{.prompts = {own["prompt"].required_text()}};
    read_format(own["format"], translation);
    return translation;
  }

  ChatInput& input = translation.chat();
  if (endpoint == Endpoint::chat) {
    input.conversation.messages = read_messages(own["messages"]);
    continue_last_reply(input.conversation);
    translation.tools.add_wrapped_functions(own["tools"]);
    input.conversation.tools = translation.tools.definitions();
    // Ollama has no such field, but a client that sends it means it.
    input.tool_choice = openai::read_tool_choice({.own = own}, translation.tools);
  } else {
    input.conversation.messages = read_prompt(own, *model.tokenizer);
  }
  read_template_options(body, input);
  read_think(own["think"], input);
  read_format(own["format"], translation);
  return translation;
}

std::optional<double> read_keep_alive(const Field& field) {
  if (!field) {
    return std::nullopt;
  }
  if (field.value().is_number() && !field.value().is<bool>()) {
    return field.value().number();
  }
  const std::optional<double> seconds =
      field.is_text() ? parse_duration(*field.text()) : std::nullopt;
  if (!seconds) {
    field.refuse_as_not(R"(a number of seconds or a duration such as "1h30m")");
  }
  return seconds;
}

}  // namespace sloop::server::ollama

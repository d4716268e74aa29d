#include "server/openai/requests.h"

#include <limits>
#include <utility>

#include "chat/messages_json.h"
#include "server/api_error.h"

namespace sloop::server::openai {
namespace {

constexpr int kMaxReplies = 256;    // Of one request: its prompts times `n`.
constexpr int kTextMaxTokens = 16;  // The protocol's default for /v1/completions.

const std::vector<Unsupported> kUnsupported = {
    {"audio", {}},
    {"chat_template", {}},
    {"documents", {"[]"}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"functions", {"[]"}},
    {"modalities", {R"(["text"])", "[]"}},
    {"moderation", {}},
    {"suffix", {R"("")"}},
    {"web_search_options", {}},
};

const std::vector<Unsupported> kOnlyForChat = {
    {"continue_final_message", {"false"}},
    {"tool_choice", {R"("none")", R"("auto")"}},
    {"tools", {"[]"}},
};

CompletionRequest read_settings(const Body& body, const ModelTraits& model) {
  refuse_unsupported(body, kUnsupported);
  CompletionRequest request = read_generation(body, model);
  request.choices = body["n"].integer(1, kMaxReplies).value_or(1);
  request.logprobs = read_logprobs(body);
  if (body["best_of"].integer(1, std::numeric_limits<int>::max()) > request.choices) {
    body["best_of"].refuse(R"(is not supported above "n")");
  }
  return request;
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

Streaming read_streaming(const Body& body) {
  const Field options = body["stream_options"];
  return {.wanted = body["stream"].flag().value_or(false),
          .include_usage = options["include_usage"].flag().value_or(false),
          .continuous_usage = options["continuous_usage_stats"].flag().value_or(false)};
}

std::vector<Message> read_messages(const Field& messages) {
  if (!messages.is_list()) {
    messages.refuse_as_not("a list of messages");
  }
  for (const Field& message : messages.items()) {
    if (const Field call = message["function_call"]) {
      call.refuse(R"(is not supported; use "tool_calls")");
    }
  }
  try {
    return read_conversation(messages.value()).messages;
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "messages");
  }
}

Translation read_chat_request(const Body& body, const ModelTraits& model) {
  if (body.own["echo"].flag() == true) {
    body.own["echo"].refuse("is supported only by /v1/completions");
  }
  Translation translation = {.request = read_settings(body, model)};
  ChatInput& input = translation.chat();
  Conversation& conversation = input.conversation;
  conversation.messages = read_messages(body["messages"]);
  read_template_options(body, input);

  const Field continuing = body["continue_final_message"];
  conversation.continue_reply = continuing.flag().value_or(false);
  if (conversation.continue_reply && conversation.messages.back().role != Role::assistant) {
    continuing.refuse("needs the last message to be the assistant's");
  }
  conversation.open_reply =
      conversation.continue_reply || body["add_generation_prompt"].flag().value_or(true);

  translation.tools.add_wrapped_functions(body["tools"]);
  conversation.tools = translation.tools.definitions();
  input.tool_choice = read_tool_choice(body, translation.tools);
  read_output_format(body["response_format"], translation);
  return translation;
}

Translation read_text_request(const Body& body, const ModelTraits& model) {
  refuse_unsupported({.own = body.own}, kOnlyForChat, " by /v1/completions");
  CompletionRequest request = read_settings(body, model);
  request.input = read_raw_input(body, request.choices, model.vocabulary);
  if (!body.any_of({"max_completion_tokens", "max_output_tokens", "max_tokens"})) {
    request.max_tokens = kTextMaxTokens;
  }
  Translation translation = {.request = std::move(request)};
  read_output_format(body.own["response_format"], translation);
  return translation;
}

ToolChoice read_tool_choice(const Body& body, const Toolbox& tools) {
  using Mode = ToolChoice::Mode;
  // Chat Completions nests the details under the name of the type, and Responses does not.
  const auto details_of = [](const Field& typed) {
    const Field nested = typed[typed["type"].text().value_or("function")];
    return nested ? nested : typed;
  };
  const auto offered_name = [&](const Field& tool) {
    if (const auto type = tool["type"].text(); type && type != "function" && type != "custom") {
      refuse_hosted(tool);
    }
    const Field details = details_of(tool);
    return tools.offered_name(details["name"], details["namespace"].text().value_or(""));
  };

  ToolChoice choice = {.parallel = body["parallel_tool_calls"].flag().value_or(true)};
  const Field field = body["tool_choice"];
  if (!field.is_object()) {
    const std::string word = field.one_of({"auto", "none", "required", "any"}).value_or("auto");
    choice.mode = word == "auto" ? Mode::automatic : word == "none" ? Mode::none : Mode::required;
  } else if (field["type"].text() == "allowed_tools") {
    const Field details = details_of(field);
    for (const Field& tool : details["tools"].required().items()) {
      choice.allowed.push_back(offered_name(tool));
    }
    const bool is_required = details["mode"].one_of({"auto", "required"}) == "required";
    if (is_required && choice.allowed.empty()) {
      details["tools"].refuse("is empty, but a call is required");
    }
    choice.mode = choice.allowed.empty() ? Mode::none
                  : is_required          ? Mode::required
                                         : Mode::automatic;
  } else {
    choice = {.mode = Mode::required, .allowed = {offered_name(field)}, .parallel = false};
  }
  tools.check(choice, field);
  return choice;
}

void read_output_format(const Field& format, Translation& translation) {
  if (format["type"].one_of({"text", "json_object", "json_schema"}).value_or("text") != "text") {
    require_json(format["schema"] ? format["schema"] : format["json_schema"]["schema"],
                 translation);
  }
}

}  // namespace sloop::server::openai

// Reads one JSON request from each line of its input, and writes one JSON answer for each.

#include <iostream>
#include <optional>

#include "base/error.h"
#include "chat/chat_format.h"
#include "chat/messages_json.h"
#include "chat/output_parser.h"
#include "tests/chat/reply_driver.h"
#include "text/jinja/access.h"
#include "text/jinja/json_values.h"
#include "text/jinja/printing.h"
#include "text/jinja/template.h"

namespace sloop {
namespace {

using jinja::Dict;
using jinja::String;
using jinja::Value;

std::string text_of(const Value& request, std::string_view key) {
  return std::string(jinja::get_attribute(request, key).string().view());
}

Value list_of(const std::vector<int32_t>& tokens) {
  return jinja::List{{tokens.begin(), tokens.end()}};
}

std::vector<int32_t> numbers_of(const Value& request, std::string_view key) {
  std::vector<int32_t> numbers;
  for (const Value& number : jinja::items_of(jinja::get_attribute(request, key))) {
    numbers.push_back(static_cast<int32_t>(number.integer()));
  }
  return numbers;
}

Dict object_of(std::initializer_list<std::pair<std::string_view, Value>> fields) {
  Dict object;
  for (const auto& [name, value] : fields) {
    object.set(name, value);
  }
  return object;
}

// "markup" is the text without its data.
Dict render(const Value& request) {
  const MarkedText text = jinja::Template(text_of(request, "template"), "test.jinja")
                              .render(jinja::get_attribute(request, "variables").dict());
  std::string markup;
  for (size_t position = 0; position < text.size(); ++position) {
    if (!text.has_data(position, position + 1)) {
      markup += text.bytes()[position];
    }
  }
  return object_of({{"text", String(text)}, {"markup", String(markup)}});
}

Dict describe(const ChatFormat& format) {
  const SamplingSettings& sampling = format.sampling_defaults();
  return object_of(
      {{"size", format.tokenizer().size()},
       {"has_template", format.has_template()},
       {"stop_tokens", list_of(format.stop_tokens())},
       {"sampling", object_of({{"temperature", sampling.temperature},
                               {"top_k", sampling.top_k},
                               {"top_p", sampling.top_p},
                               {"min_p", sampling.min_p},
                               {"presence_penalty", sampling.presence_penalty},
                               {"frequency_penalty", sampling.frequency_penalty},
                               {"repetition_penalty", sampling.repetition_penalty}})}});
}

Dict decode(const Tokenizer& tokenizer, const std::vector<int32_t>& tokens) {
  StreamDecoder decoder(tokenizer);
  std::string text;
  for (const int32_t token : tokens) {
    text += decoder.push(token);
  }
  return object_of({{"text", String(text + decoder.finish())}});
}

Dict parse_reply(const Tokenizer& tokenizer, const Value& request) {
  OutputParser parser(
      tokenizer, {.inside_reasoning = jinja::get_attribute(request, "inside_reasoning").truthy()});
  OutputDelta whole;
  const auto add = [&](const OutputDelta& delta) {
    whole.reasoning += delta.reasoning;
    whole.answer += delta.answer;
  };
  for (const int32_t token : numbers_of(request, "ids")) {
    add(parser.push(token));
  }
  add(parser.finish());
  return object_of({{"reasoning", String(whole.reasoning)}, {"answer", String(whole.answer)}});
}

Dict chat(const ChatFormat& format, const Value& request) {
  const Conversation conversation = read_messages_json(text_of(request, "json"), "messages.json");
  if (jinja::get_attribute(request, "only_render").truthy()) {
    return object_of({{"text", String(format.render(conversation))}});
  }
  const Prompt prompt = format.encode(conversation);
  return object_of(
      {{"ids", list_of(prompt.tokens)}, {"inside_reasoning", prompt.inside_reasoning}});
}

Dict answer(const Value& request, std::optional<ChatFormat>& format,
            std::optional<ReplyDriver>& replies) {
  const std::string command = text_of(request, "command");
  if (command == "render") {
    return render(request);
  }
  if (command == "load") {
    replies.reset();
    format = ChatFormat::load(text_of(request, "folder"));
    return describe(*format);
  }
  const Tokenizer& tokenizer = format.value().tokenizer();
  if (command == "encode") {
    return object_of({{"ids", list_of(tokenizer.encode(text_of(request, "text")))}});
  }
  if (command == "encode_bytes") {
    const std::vector<int32_t> bytes = numbers_of(request, "bytes");
    return object_of({{"ids", list_of(tokenizer.encode(std::string(bytes.begin(), bytes.end())))}});
  }
  if (command == "complete") {
    return object_of(
        {{"ids", list_of(format->encode_completion(text_of(request, "text")).tokens)}});
  }
  if (command == "decode") {
    return decode(tokenizer, numbers_of(request, "ids"));
  }
  if (command == "parse_reply") {
    return parse_reply(tokenizer, request);
  }
  if (command == "chat") {
    return chat(*format, request);
  }
  if (command == "reply") {
    return (replies ? *replies : replies.emplace(*format)).run(request);
  }
  fail("unknown command {}", command);
}

}  // namespace
}  // namespace sloop

int main() {
  std::ios::sync_with_stdio(false);
  std::optional<sloop::ChatFormat> format;
  std::optional<sloop::ReplyDriver> replies;
  for (std::string line; std::getline(std::cin, line);) {
    sloop::Dict result;
    try {
      result = sloop::answer(sloop::jinja::value_from_json(line, "the request"), format, replies);
    } catch (const sloop::Error& error) {
      result.set("error", sloop::String(error.what()));
    }
    std::cout << sloop::jinja::to_json(result).view() << '\n' << std::flush;
  }
}

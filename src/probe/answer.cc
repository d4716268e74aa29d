#include "probe/answer.h"

#include "base/ascii.h"
#include "base/error.h"
#include "base/json_file.h"
#include "base/printable.h"

namespace sloop::probe {
namespace {

std::string text_member(const Json& object, const char* name) {
  const Json& value = member(object, name);
  if (!value.is_null() && !value.is_string()) {
    fail("the reply's \"{}\" is not text", name);
  }
  return value.is_null() ? "" : value.get<std::string>();
}

// A server without a parser for reasoning leaves it in the text, with or without its opening tag.
std::string_view without_reasoning(std::string_view text) {
  constexpr std::string_view kEnd = "</think>";
  if (const size_t end = text.find(kEnd); end != std::string_view::npos) {
    return trim(text.substr(end + kEnd.size()));
  }
  return trim(text).starts_with("<think>") ? "" : trim(text);
}

}  // namespace

const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

std::optional<int> count_in(const Json& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > 1'000'000'000) {
    return std::nullopt;
  }
  return value.get<int>();
}

std::string error_message(std::string_view body) {
  const Json parsed = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  const Json& error = member(parsed, "error");
  for (const Json* message :
       {&member(error, "message"), &error, &member(parsed, "message"), &member(parsed, "detail")}) {
    if (message->is_string()) {
      return message->get<std::string>();
    }
  }
  return std::string(trim(body));
}

void AnswerReader::add(std::string_view bytes) {
  size_t end = body_.size();
  body_ += bytes;
  for (; (end = body_.find('\n', end)) != std::string::npos; line_start_ = ++end) {
    read_line(std::string_view(body_).substr(line_start_, end - line_start_));
  }
}

void AnswerReader::read_line(std::string_view line) {
  constexpr std::string_view kField = "data:";
  if (!line.starts_with(kField)) {
    return;
  }
  is_stream_ = true;
  const std::string_view data = trim(line.substr(kField.size()));
  if (data == "[DONE]") {
    has_ended_ = true;
  } else if (!data.empty()) {
    read_chunk(parse_json(data, "an event of the stream"));
  }
}

void AnswerReader::read_chunk(const Json& chunk) {
  if (!member(chunk, "error").is_null()) {
    fail("the server reported {}", printable(error_message(chunk.dump())));
  }
  if (const Json& usage = member(chunk, "usage"); usage.is_object()) {
    answer_.prompt_tokens = count_in(member(usage, "prompt_tokens"));
    answer_.completion_tokens = count_in(member(usage, "completion_tokens"));
    answer_.cached_tokens =
        count_in(member(member(usage, "prompt_tokens_details"), "cached_tokens")).value_or(0);
  }
  const Json& choices = member(chunk, "choices");
  if (!choices.is_array() || choices.empty()) {
    return;
  }
  const Json& message = member(choices[0], is_stream_ ? "delta" : "message");
  has_choice_ = has_choice_ || message.is_object();
  if (read_message(message) && is_stream_) {
    answer_.last_seconds = stopwatch_.seconds();
    if (++answer_.pieces == 1) {
      answer_.first_seconds = answer_.last_seconds;
    }
  }
  if (const std::string reason = text_member(choices[0], "finish_reason"); !reason.empty()) {
    has_ended_ = true;
    answer_.is_cut = reason == "length";
  }
}

bool AnswerReader::read_message(const Json& message) {
  const std::string text = text_member(message, "content");
  answer_.text += text;
  const Json& calls = member(message, "tool_calls");
  for (const Json& entry : calls) {
    const Json& function = member(entry, "function");
    const std::string name = text_member(function, "name");
    // Without an index, a name begins a call and the rest continues the last.
    const int last = static_cast<int>(calls_.size()) - 1;
    Call& call = calls_[count_in(member(entry, "index")).value_or(name.empty() ? last : last + 1)];
    call.name = name.empty() ? call.name : name;
    const Json& arguments = member(function, "arguments");
    call.arguments += arguments.is_object() ? arguments.dump() : text_member(function, "arguments");
  }
  return !text.empty() || !calls.empty() || !text_member(message, "reasoning_content").empty() ||
         !text_member(message, "reasoning").empty();
}

Answer AnswerReader::finish() {
  add("\n");
  if (is_stream_ && !has_ended_) {
    fail("the stream ended before the reply did");
  }
  if (!is_stream_ && trim(body_).starts_with('{')) {
    read_chunk(parse_json(body_, "the reply"));
  }
  if (!has_choice_) {
    fail("the reply is not a chat completion: {}", printable(trim(body_)));
  }
  answer_.text = std::string(without_reasoning(answer_.text));
  for (const auto& [index, call] : calls_) {
    answer_.calls.push_back(call);
  }
  return answer_;
}

}  // namespace sloop::probe

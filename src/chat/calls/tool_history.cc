#include "chat/calls/tool_history.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "chat/grammar/schema.h"
#include "text/jinja/printing.h"

namespace sloop {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::String;
using jinja::Value;

void mark_as_error(Message& result) {
  std::vector<ContentPart>& content = result.content;
  if (content.empty() || content.front().kind != ContentPart::Kind::text) {
    content.insert(content.begin(), ContentPart());
  }
  content.front().value.insert(0, "Error: ");
}

// The calls of one reply, as its results come.
class OpenCalls {
 public:
  explicit OpenCalls(std::vector<ToolCall>& calls) {
    for (ToolCall& call : calls) {
      if (call.id.empty() || names_.contains(call.id)) {
        call.id = fmt::format("call_{}", names_.size());
      }
      names_[call.id] = call.name;
      by_name_[call.name].push_back(call.id);
      by_name_[""].push_back(call.id);
    }
  }

  // A result that gives no id answers the first call of its name that has none yet.
  void identify(Message& result) {
    if (std::deque<std::string>& ids = by_name_[result.name];
        !names_.contains(result.tool_call_id) && !ids.empty()) {
      result.tool_call_id = ids.front();
      ids.pop_front();
    }
    if (const auto name = names_.find(result.tool_call_id); name != names_.end()) {
      result.name = name->second;
    }
  }

 private:
  std::map<std::string, std::string> names_;
  std::map<std::string, std::deque<std::string>> by_name_;
};

// The text, then each call with a result after it.
void add_one_call_each(Message reply, std::vector<Message>& results, std::vector<Message>& tidy) {
  std::vector<ToolCall> calls = std::exchange(reply.tool_calls, {});
  if (std::ranges::any_of(reply.content, [](const auto& part) { return !part.value.empty(); })) {
    tidy.push_back(std::move(reply));
  }
  for (size_t index = 0; index < std::max(calls.size(), results.size()); ++index) {
    if (index < calls.size()) {
      tidy.push_back({.role = Role::assistant, .tool_calls = {std::move(calls[index])}});
    }
    if (index < results.size()) {
      tidy.push_back(std::move(results[index]));
    }
  }
}

Value text_part(const String& text) {
  Dict part;
  part.set("type", String("text"));
  part.set("text", text);
  return part;
}

// Each is a string or a list of parts.
Value join_content(const Value& first, const Value& second) {
  if (first.is<String>() && second.is<String>()) {
    return first.string() + second.string();
  }
  List parts;
  for (const Value* content : {&first, &second}) {
    const List more =
        content->is<List>() ? *content->get_if<List>() : List{{text_part(content->string())}};
    parts.items.insert(parts.items.end(), more.items.begin(), more.items.end());
  }
  return parts;
}

Value message_of(std::string_view role, Value content) {
  Dict message;
  message.set("role", String(role));
  message.set("content", std::move(content));
  return message;
}

std::string_view role_of(const Value& message) {
  return keyword(message, "role")->string().view();
}

bool has_text(const Value& message) {
  return keyword(message, "content")->truthy();
}

Value with_more(const Value& message, const Value& content) {
  Dict longer;
  for (const auto& [key, value] : message.dict().entries()) {
    if (key.string().view() != "tool_calls") {
      longer.set(key, key.string().view() == "content" ? join_content(value, content) : value);
    }
  }
  return longer;
}

String spell_definitions(const List& tools, const ToolWording& wording) {
  String text;
  for (const Value& tool : tools.items) {
    const Value* function = wording.bare_definitions ? keyword(tool, "function") : nullptr;
    text = text + String(text.size() > 0 ? wording.between_definitions : "") +
           jinja::to_json(function != nullptr ? *function : tool);
  }
  return String(wording.before_definitions) + text + String(wording.after_definitions);
}

String spell_calls(std::span<const Value> calls, const CallFrame& frame) {
  String text = String(frame.opening) + String(frame.lead);
  for (const Value& call : calls) {
    const Value& function = *keyword(call, "function");
    text = text + String(&call == calls.data() ? "" : frame.separator) + String(frame.before_name) +
           keyword(function, "name")->string() + String(frame.before_arguments) +
           jinja::to_json(*keyword(function, "arguments")) + String(frame.after_arguments);
  }
  return text + String(frame.tail);
}

}  // namespace

ContentPart unreadable_file() {
  return {.value = "[A file is left out here, since you cannot read its format.]\n"};
}

std::vector<Message> tidy_tool_history(std::vector<Message> messages, const CallMarkup& markup) {
  for (Message& message : messages) {
    if (std::exchange(message.is_error, false)) {
      mark_as_error(message);
    }
  }
  std::vector<Message> tidy;
  for (auto next = messages.begin(); next != messages.end();) {
    Message message = std::move(*next++);
    if (message.role == Role::tool) {
      // A client that shortens its history may cut between a call and its result.
      message.role = Role::user;
    }
    OpenCalls calls(message.tool_calls);
    std::vector<Message> results;
    while (!message.tool_calls.empty() && next != messages.end() && next->role == Role::tool) {
      calls.identify(results.emplace_back(std::move(*next++)));
    }
    if (markup.frame.separator.empty() && !message.tool_calls.empty()) {
      add_one_call_each(std::move(message), results, tidy);
    } else {
      tidy.push_back(std::move(message));
      std::ranges::move(results, std::back_inserter(tidy));
    }
  }
  return tidy;
}

List spell_out_tools(const List& messages, const List& tools, const CallMarkup& markup) {
  const ToolWording& wording = *markup.wording;
  std::vector<Value> spelled;
  bool follows_result = false;
  for (const Value& message : messages.items) {
    const bool is_result = role_of(message) == "tool" && !wording.before_result.empty();
    if (is_result) {
      const Value result = join_content(
          join_content(String(follows_result ? "\n" : "") + String(wording.before_result),
                       *keyword(message, "content")),
          String(wording.after_result));
      if (follows_result) {
        spelled.back() = with_more(spelled.back(), result);
      } else {
        spelled.push_back(message_of("user", result));
      }
    } else if (const auto calls = keyword_items(message, "tool_calls"); !calls.empty()) {
      spelled.push_back(with_more(
          message, String(has_text(message) ? "\n" : "") + spell_calls(calls, markup.frame)));
    } else {
      spelled.push_back(message);
    }
    follows_result = is_result;
  }

  if (!tools.items.empty()) {
    const String definitions = spell_definitions(tools, wording);
    if (!spelled.empty() && role_of(spelled.front()) == "system") {
      spelled.front() = with_more(spelled.front(), definitions);
    } else {
      spelled.insert(spelled.begin(),
                     message_of("system", jinja::strip(definitions, jinja::Side::left)));
    }
  }
  return {std::move(spelled)};
}

}  // namespace sloop

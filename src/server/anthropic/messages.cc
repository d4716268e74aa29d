#include "server/anthropic/messages.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "chat/calls/tool_history.h"
#include "server/history.h"

namespace sloop::server::anthropic {
namespace {

using Content = std::vector<ContentPart>;

// Claude Code's line for Anthropic's accounts. It differs on every request, and would spoil the
// reuse of all that follows it.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";
constexpr std::string_view kReminder = "<system-reminder>";

std::vector<Field> blocks_of(const Field& content) {
  if (content && !content.is_text() && !content.is_list()) {
    content.refuse_as_not("a string or a list of blocks");
  }
  return content.is_text() ? std::vector{content} : content.items();
}

// A bare string is a text block.
std::string type_of(const Field& block) {
  return block.is_text() ? "text" : block["type"].required_text();
}

std::string text_of(const Field& block) {
  return (block.is_text() ? block : block["text"]).required_text();
}

ContentPart read_picture(ContentPart::Kind kind, const Field& source) {
  const std::string type = source["type"].required_text();
  if (type != "base64" && type != "url") {
    refuse_type(source);
  }
  return {kind, source[type == "url" ? "url" : "data"].required_text()};
}

void add_line(const Field& text, Content& content) {
  if (text) {
    content.push_back({.value = *text.text() + '\n'});
  }
}

void add_parts(const Field& block, Content& content);

void add_all_parts(const Field& blocks, Content& content) {
  for (const Field& block : blocks_of(blocks)) {
    add_parts(block, content);
  }
}

bool is_file(const Field& source) {
  const std::string type = source["type"].required_text();
  return type != "text" && type != "content";
}

void add_document(const Field& document, Content& content) {
  add_line(document["title"], content);
  add_line(document["context"], content);
  const Field source = document["source"];
  if (is_file(source)) {
    source.refuse("is a PDF or a file; a document is supported only as text");
  }
  if (source["type"].text() == "text") {
    add_line(source["data"].required(), content);
  } else {
    add_all_parts(source["content"], content);
  }
}

void add_parts(const Field& block, Content& content) {
  const std::string type = type_of(block);
  if (type == "text") {
    content.push_back({.value = text_of(block)});
  } else if (type == "image") {
    content.push_back(read_picture(ContentPart::Kind::image, block["source"]));
  } else if (type == "video") {
    content.push_back(read_picture(ContentPart::Kind::video, block["source"]));
  } else if (type == "document") {
    add_document(block, content);
  } else if (type == "search_result") {
    add_line(block["title"], content);
    add_line(block["source"], content);
    add_all_parts(block["content"], content);
  } else if (type == "tool_reference") {
    content.push_back(
        {.value = fmt::format("The tool {} is available.\n", block["tool_name"].required_text())});
  } else if (type == "browser_state") {
    content.push_back({.value = block.json()});
  } else {
    refuse_type(block);
  }
}

Message read_result(const Field& block, bool is_hosted) {
  Message result = {
      .role = Role::tool,
      .tool_call_id = block["tool_use_id"].text().value_or(""),
      .is_error = block["is_error"].flag() == true || block["status"].text() == "failed"};
  if (is_hosted) {
    result.content = {{.value = block["content"].json()}};
    return result;
  }
  for (const Field& part : blocks_of(block["content"])) {
    if (type_of(part) == "document" && is_file(part["source"])) {
      result.content.push_back(unreadable_file());
    } else {
      add_parts(part, result.content);
    }
  }
  return result;
}

void add_user_block(const Field& block, std::vector<Message>& messages) {
  const std::string type = type_of(block);
  if (type == "tool_result") {
    return messages.push_back(read_result(block, false));
  }
  // As the user's, a reminder would be a new question, at which templates drop earlier reasoning.
  const Role last = messages.empty() ? Role::system : messages.back().role;
  const bool joins_result =
      last == Role::tool && type == "text" && text_of(block).starts_with(kReminder);
  if (last != Role::user && !joins_result) {
    messages.push_back({.role = Role::user});
  }
  add_parts(block, messages.back().content);
}

// A conversation that began with Anthropic's servers may hold their hosted tools' work.
void add_assistant_block(const Field& block, std::vector<Message>& messages) {
  const std::string type = type_of(block);
  if (type == "thinking") {
    const std::string shown = block["thinking"].text().value_or("");
    add_reasoning(messages,
                  shown.empty() ? unseal_reasoning(block["signature"].text().value_or("")) : shown);
  } else if (type == "tool_use" || type.ends_with("_tool_use")) {
    current_reply(messages).tool_calls.push_back({.id = block["id"].text().value_or(""),
                                                  .name = block["name"].required_text(),
                                                  .arguments = read_arguments(block["input"])});
  } else if (type.ends_with("_tool_result")) {
    messages.push_back(read_result(block, true));
  } else if (type != "redacted_thinking" && type != "fallback") {
    add_parts(block, current_reply(messages).content);
  }
}

void add_instructions(const Field& blocks, std::vector<Message>& messages) {
  std::string joined;
  for (const Field& block : blocks_of(blocks)) {
    if (type_of(block) != "text") {
      refuse_type(block);
    }
    std::string text = text_of(block);
    if (text.starts_with(kBillingHeader)) {
      text.erase(0, text.find_first_not_of("\r\n", text.find('\n')));
    }
    joined.append(joined.empty() || text.empty() ? "" : "\n\n").append(text);
  }
  if (!joined.empty()) {
    messages.push_back(text_message(Role::system, std::move(joined)));
  }
}

}  // namespace

std::vector<Message> read_messages(const Field& body) {
  const std::vector<Field> given = body["messages"].required().items();
  const auto role_of = [](const Field& message) {
    return *message["role"].required().one_of({"user", "assistant", "system"});
  };
  auto users_to_come =
      std::ranges::count_if(given, [&](const Field& one) { return role_of(one) == "user"; });

  std::vector<Message> messages;
  add_instructions(body["system"], messages);
  const size_t instructions = messages.size();
  for (const Field& message : given) {
    const std::string role = role_of(message);
    if (role == "system") {
      const bool is_passing =
          message["clear_at"].one_of({"never", "next_user_message"}) == "next_user_message";
      if (!is_passing || users_to_come == 0) {
        add_instructions(message["content"], messages);
      }
      continue;
    }
    users_to_come -= role == "user" ? 1 : 0;
    for (const Field& block : blocks_of(message["content"].required())) {
      (role == "user" ? add_user_block : add_assistant_block)(block, messages);
    }
  }
  if (messages.size() == instructions) {
    body["messages"].refuse("has no message with any content");
  }
  return messages;
}

}  // namespace sloop::server::anthropic

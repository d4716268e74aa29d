#include "server/responses/items.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "chat/calls/tool_history.h"
#include "server/history.h"
#include "server/toolbox.h"

namespace sloop::server::responses {
namespace {

constexpr std::string_view kCall = "_call";

ContentPart read_part(const Field& part) {
  const std::string type = part["type"].required_text();
  if (type == "input_text" || type == "output_text" || type == "text") {
    return {.value = part["text"].required_text()};
  }
  if (type == "refusal") {
    return {.value = part["refusal"].required_text()};
  }
  if (type == "input_image") {
    if (part["file_id"]) {
      part["file_id"].refuse(R"(is not supported; use "image_url")");
    }
    return {ContentPart::Kind::image, part["image_url"].required_text()};
  }
  if (type == "input_video") {
    return {ContentPart::Kind::video, part["video_url"].required_text()};
  }
  if (type == "input_audio") {
    const Field data = part["audio_url"] ? part["audio_url"] : part["input_audio"]["data"];
    return {ContentPart::Kind::audio, data.required_text()};
  }
  refuse_type(part);
}

std::vector<ContentPart> read_content(const Field& content) {
  if (content.is_text()) {
    return {{.value = *content.text()}};
  }
  if (!content.is_list()) {
    content.refuse_as_not("a string or a list of parts");
  }
  std::vector<ContentPart> parts;
  std::ranges::transform(content.items(), std::back_inserter(parts), read_part);
  return parts;
}

void add_message(const Field& item, std::vector<Message>& messages) {
  const auto role = item["role"].required().one_of({"user", "assistant", "system", "developer"});
  std::vector<ContentPart> content = read_content(item["content"]);
  if (role == "assistant") {
    std::ranges::move(content, std::back_inserter(current_reply(messages).content));
  } else {
    messages.push_back(
        {.role = role == "user" ? Role::user : Role::system, .content = std::move(content)});
  }
}

// Clients keep different parts of the item. The fullest that is there is taken.
std::string read_reasoning(const Field& item) {
  std::string reasoning = unseal_reasoning(item["encrypted_content"].text().value_or(""));
  for (const Field& parts : {item["content"], item["summary"]}) {
    if (reasoning.empty()) {
      for (const Field& part : parts.items()) {
        reasoning.append(reasoning.empty() ? "" : "\n\n").append(part["text"].text().value_or(""));
      }
    }
  }
  return reasoning;
}

ToolCall read_call(const Field& item, const std::string& type) {
  ToolCall call = {.id = item["call_id"].text().value_or(""), .arguments = "{}"};
  if (type == "function_call" || type == "custom_tool_call") {
    call.name = ToolIdentity{item["name"].required_text(), item["namespace"].text().value_or("")}
                    .flat_name();
  } else {
    call.name = item["name"].text().value_or(type.substr(0, type.size() - kCall.size()));
  }
  if (type == "custom_tool_call") {
    call.arguments = freeform_arguments(item["input"].text().value_or(""));
  }
  for (const Field& arguments : {item["operation"], item["action"], item["arguments"]}) {
    call.arguments = arguments ? read_arguments(arguments) : call.arguments;
  }
  return call;
}

Message read_output(const Field& item, const std::string& type) {
  Message result = {.role = Role::tool,
                    .tool_call_id = item["call_id"].text().value_or(""),
                    .is_error = item["status"].text() == "failed"};
  const Field output = item["output"] ? item["output"] : item["tools"];
  if (output.is_list() && (type == "function_call_output" || type == "custom_tool_call_output")) {
    for (const Field& part : output.items()) {
      result.content.push_back(part["type"].text() == "input_file" ? unreadable_file()
                                                                   : read_part(part));
    }
  } else if (output) {
    result.content = {{.value = output.is_text() ? *output.text() : output.json()}};
  }
  return result;
}

// A conversation that began with OpenAI's servers may hold the calls of their built-in tools.
void add_item(const Field& item, std::vector<Message>& messages) {
  const bool is_bare_id = item["id"] && !item["role"];
  const std::string type = item["type"].text().value_or(is_bare_id ? "item_reference" : "message");
  if (type == "message") {
    add_message(item, messages);
  } else if (type == "agent_message") {
    messages.push_back({.role = Role::user, .content = read_content(item["content"])});
  } else if (type == "reasoning") {
    add_reasoning(messages, read_reasoning(item));
  } else if (type.ends_with(kCall)) {
    current_reply(messages).tool_calls.push_back(read_call(item, type));
    if (item["output"]) {
      messages.push_back(read_output(item, type));
    }
  } else if (type.ends_with("_output")) {
    messages.push_back(read_output(item, type));
  } else if (type == "item_reference") {
    item.refuse(
        R"(is an item_reference, but nothing is stored; send the item, and "store": false)");
  } else if (type != "additional_tools" && type != "configuration_update") {
    refuse_type(item);
  }
}

}  // namespace

std::vector<Message> read_messages(const Field& body) {
  std::vector<Message> messages;
  if (std::string instructions = body["instructions"].text().value_or(""); !instructions.empty()) {
    messages.push_back(text_message(Role::system, std::move(instructions)));
  }
  const Field input = body["input"];
  if (input.is_text()) {
    messages.push_back(text_message(Role::user, *input.text()));
  } else if (input.is_list()) {
    for (const Field& item : input.items()) {
      add_item(item, messages);
    }
  } else {
    input.refuse_as_not("a string or a list of items");
  }
  if (messages.empty()) {
    input.refuse("has no message");
  }
  return messages;
}

}  // namespace sloop::server::responses

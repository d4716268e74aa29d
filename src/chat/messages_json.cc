#include "chat/messages_json.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "chat/calls/tool_history.h"
#include "text/jinja/json_values.h"
#include "text/jinja/printing.h"

namespace sloop {
namespace {

// The template's values serve as the JSON tree, because they keep the order of keys.
using jinja::Dict;
using jinja::List;
using jinja::String;
using jinja::Value;

// Calls `read`, and puts `place` before any error.
template <typename Reader>
auto within(std::string_view place, const Reader& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

Value field(const Value& object, std::string_view key) {
  if (!object.is<Dict>()) {
    object.fail_as_not("an object");
  }
  const Value* value = object.dict().find(key);
  return value != nullptr ? *value : jinja::None();
}

// For a field that may be null or absent.
template <typename Type>
Value typed_field(const Value& object, std::string_view key, std::string_view type_name) {
  Value value = field(object, key);
  if (!value.is_nothing() && !value.is<Type>()) {
    fail("\"{}\" must be {}, not {}", key, type_name, value.type_name());
  }
  return value;
}

std::optional<std::string> optional_text(const Value& object, std::string_view key) {
  const Value value = typed_field<String>(object, key, "a string");
  return value.is<String>() ? std::optional<std::string>(value.string().view()) : std::nullopt;
}

std::string required_text(const Value& object, std::string_view key) {
  std::optional<std::string> text = optional_text(object, key);
  if (!text) {
    fail("\"{}\" is missing", key);
  }
  return std::move(*text);
}

std::string json_text(const Value& value) {
  return std::string(jinja::to_json(value).view());
}

// Reads each item of a list, which may be null. An error names the item, counting from 1.
template <typename Item>
std::vector<Item> read_each(const Value& list, std::string_view noun, Item (*read)(const Value&)) {
  std::vector<Item> items;
  if (list.is<List>()) {
    for (const Value& item : list.get_if<List>()->items) {
      items.push_back(
          within(fmt::format("{} {}", noun, items.size() + 1), [&] { return read(item); }));
    }
  }
  return items;
}

Role read_role(const Value& message) {
  static const std::map<std::string_view, Role> roles = {{"system", Role::system},
                                                         {"developer", Role::system},
                                                         {"user", Role::user},
                                                         {"assistant", Role::assistant},
                                                         {"tool", Role::tool}};
  const String name(required_text(message, "role"));
  const auto role = roles.find(jinja::change_case(name, jinja::LetterCase::lower).view());
  if (role == roles.end()) {
    fail("the role {:.50} is not system, developer, user, assistant or tool", json_text(name));
  }
  return role->second;
}

using PartKind = ContentPart::Kind;

const std::map<std::string_view, PartKind> kPartKinds = {
    {"text", PartKind::text},        {"refusal", PartKind::text},
    {"image", PartKind::image},      {"image_url", PartKind::image},
    {"video", PartKind::video},      {"video_url", PartKind::video},
    {"audio", PartKind::audio},      {"audio_url", PartKind::audio},
    {"input_audio", PartKind::audio}};

ContentPart read_part(const Value& part) {
  const std::string type = required_text(part, "type");
  if (!kPartKinds.contains(type)) {
    fail("the type {:.50} is not supported", json_text(String(type)));
  }
  const PartKind kind = kPartKinds.at(type);
  if (const Value media = field(part, type); kind != PartKind::text && media.is<Dict>()) {
    return {kind, required_text(media, type == "input_audio" ? "data" : "url")};
  }
  return {kind, required_text(part, type)};
}

// Empty for what is no part.
std::string_view part_type(const Value& part) {
  const Value* type = part.is<Dict>() ? part.dict().find("type") : nullptr;
  return type != nullptr && type->is<String>() ? type->string().view() : "";
}

ContentPart read_result_part(const Value& part) {
  return part_type(part) == "file" ? unreadable_file() : read_part(part);
}

// Some clients pass on whatever a tool returned, and it then stays in their history.
std::vector<ContentPart> read_result(const Value& content) {
  if (content.is_nothing()) {
    return {};
  }
  const auto is_part = [](const Value& item) {
    return kPartKinds.contains(part_type(item)) || part_type(item) == "file";
  };
  if (const auto* list = content.get_if<List>();
      list != nullptr && std::ranges::all_of(list->items, is_part)) {
    return read_each(content, "part", read_result_part);
  }
  return {{.value = json_text(content)}};
}

ToolCall read_tool_call(const Value& call) {
  const Value nested = typed_field<Dict>(call, "function", "an object");
  const Value& function = nested.is<Dict>() ? nested : call;
  const Value arguments = field(function, "arguments");
  return {.id = optional_text(call, "id").value_or(""),
          .name = required_text(function, "name"),
          .arguments = arguments.is<String>() || arguments.is_nothing()
                           ? optional_text(function, "arguments").value_or("{}")
                           : json_text(arguments)};
}

Message read_message(const Value& object) {
  Message message = {.role = read_role(object),
                     .reasoning = optional_text(object, "reasoning_content"),
                     .tool_calls = read_each(typed_field<List>(object, "tool_calls", "a list"),
                                             "tool call", read_tool_call),
                     .tool_call_id = optional_text(object, "tool_call_id").value_or(""),
                     .name = optional_text(object, "name").value_or("")};
  if (!message.reasoning) {
    message.reasoning = optional_text(object, "reasoning");
  }

  const Value content = field(object, "content");
  if (content.is<String>()) {
    message.content = {{.value = std::string(content.string().view())}};
  } else if (message.role == Role::tool) {
    message.content = read_result(content);
  } else if (!content.is_nothing()) {
    message.content =
        read_each(typed_field<List>(object, "content", "a string or a list"), "part", read_part);
  } else if (message.role != Role::assistant) {
    fail("\"content\" is missing");
  } else if (std::optional<std::string> refusal = optional_text(object, "refusal")) {
    message.content = {{.value = std::move(*refusal)}};
  }
  return message;
}

std::string read_tool(const Value& tool) {
  const Value function = typed_field<Dict>(tool, "function", "an object");
  required_text(function.is<Dict>() ? function : tool, "name");
  return json_text(tool);
}

void read_options(const Value& request, Conversation& conversation) {
  const Value given = typed_field<Dict>(request, "chat_template_kwargs", "an object");
  Dict options = given.is<Dict>() ? given.dict() : Dict();
  const std::optional<std::string> effort = optional_text(request, "reasoning_effort");
  if (effort == "none") {
    conversation.thinking = Thinking::off;
  } else if (effort) {
    options.set("reasoning_effort", String(*effort));
  }
  for (const Value& place : {Value(options), request}) {
    const Value enable = typed_field<bool>(place, "enable_thinking", "true or false");
    if (enable.is<bool>()) {
      conversation.thinking = enable.truthy() ? Thinking::on : Thinking::off;
    }
  }
  conversation.template_options = json_text(std::move(options));
}

}  // namespace

Conversation read_conversation(const Value& root) {
  Conversation conversation;
  const Value messages = root.is<Dict>() ? field(root, "messages") : root;
  if (!messages.is<List>()) {
    fail("expected a list of messages, or an object that has one as \"messages\"");
  }
  conversation.messages = read_each(messages, "message", read_message);
  if (conversation.messages.empty()) {
    fail("there are no messages");
  }
  if (root.is<Dict>()) {
    conversation.tools = read_each(typed_field<List>(root, "tools", "a list"), "tool", read_tool);
    read_options(root, conversation);
  }
  return conversation;
}

Conversation read_messages_json(std::string_view json, std::string_view source) {
  const Value root = jinja::value_from_json(json, source);
  return within(source, [&] { return read_conversation(root); });
}

}  // namespace sloop

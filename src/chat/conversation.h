#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace sloop {

enum class Role { system, user, assistant, tool };

struct ContentPart {
  enum class Kind { text, image, video, audio };

  Kind kind = Kind::text;
  std::string value;  // The text, or where the media is: a URL or base64.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON as the model wrote it, which may be broken.
};

struct Message {
  Role role = Role::user;
  std::vector<ContentPart> content;
  std::optional<std::string> reasoning;
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;  // Of the call that a tool message answers.
  std::string name;          // Of the tool or the speaker, where given.
  bool is_error = false;     // The tool failed.
};

inline Message text_message(Role role, std::string text) {
  return {.role = role, .content = {{.value = std::move(text)}}};
}

enum class Thinking { model_default, on, off };

// What a model is asked, in no protocol's terms.
struct Conversation {
  std::vector<Message> messages;
  // Each is a JSON object, {"type": "function", "function": {...}}. It is kept as text because
  // templates print it, and its key order is part of the prompt. "strict": true in the function
  // holds its arguments to its "parameters".
  std::vector<std::string> tools;
  Thinking thinking = Thinking::model_default;
  // More variables for the template, such as reasoning_effort: a JSON object.
  std::string template_options = "{}";
  // Whether the prompt ends by opening the assistant's turn.
  bool open_reply = true;
  // The last message is the assistant's, and the reply carries on its text without repeating it.
  bool continue_reply = false;
};

}  // namespace sloop

#include "server/history.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/base64.h"
#include "base/printable.h"
#include "text/utf8.h"

namespace sloop::server {
namespace {

// "sloop1" in Base64, so that the whole is Base64.
constexpr std::string_view kSealPrefix = "c2xvb3Ax";

bool has_answer(const Message& message) {
  return std::ranges::any_of(message.content,
                             [](const ContentPart& part) { return !part.value.empty(); });
}

}  // namespace

void refuse_type(const Field& block) {
  const Field type = block["type"];
  type.refuse(fmt::format("is {}, which is not supported", printable(type.required_text())));
}

std::string read_arguments(const Field& arguments) {
  if (!arguments) {
    return "{}";
  }
  return arguments.is_text() ? *arguments.text() : arguments.json();
}

Message& current_reply(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != Role::assistant) {
    messages.push_back({.role = Role::assistant});
  }
  return messages.back();
}

void add_reasoning(std::vector<Message>& messages, const std::string& reasoning) {
  if (reasoning.empty()) {
    return;
  }
  if (const Message& reply = current_reply(messages);
      has_answer(reply) || !reply.tool_calls.empty()) {
    messages.push_back({.role = Role::assistant});
  }
  std::optional<std::string>& all = messages.back().reasoning;
  if (all) {
    all->append("\n\n").append(reasoning);
  } else {
    all = reasoning;
  }
}

void continue_last_reply(Conversation& conversation) {
  std::vector<Message>& messages = conversation.messages;
  if (messages.empty() || messages.back().role != Role::assistant ||
      !messages.back().tool_calls.empty()) {
    return;
  }
  conversation.continue_reply = has_answer(messages.back());
  if (!conversation.continue_reply && messages.size() > 1) {
    messages.pop_back();
  }
}

std::string seal_reasoning(std::string_view reasoning) {
  return std::string(kSealPrefix) + encode_base64(reasoning);
}

std::string unseal_reasoning(std::string_view sealed) {
  if (!sealed.starts_with(kSealPrefix)) {
    return {};
  }
  const std::string reasoning = decode_base64(sealed.substr(kSealPrefix.size())).value_or("");
  return is_utf8(reasoning) ? reasoning : "";
}

}  // namespace sloop::server

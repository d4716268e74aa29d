#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/chat_settings.h"
#include "chat/conversation.h"
#include "text/jinja/template.h"

namespace sloop {

struct CallMarkup;

// Gives a conversation to a checkpoint's template in the shape that transformers gives it.
class ChatTemplate {
 public:
  // The settings must have a chat template.
  explicit ChatTemplate(const ChatSettings& settings);

  // With `spelled`, the template is not told of tools: they are written into the messages.
  MarkedText render(const Conversation& conversation, const CallMarkup* spelled = nullptr) const;
  bool mentions(std::string_view text) const { return source_.find(text) != std::string::npos; }

 private:
  bool probe_content_parts() const;

  std::string source_;
  jinja::Template default_;
  std::optional<jinja::Template> for_tools_;
  jinja::Dict named_tokens_;
  // A text-only model's template wants one string for a message, and drops or misprints a list.
  bool reads_parts_ = true;
};

}  // namespace sloop

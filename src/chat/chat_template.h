#pragma once

#include <optional>

#include "chat/chat_settings.h"
#include "chat/conversation.h"
#include "text/jinja/template.h"

namespace sloop {

// Gives a conversation to a checkpoint's template in the shape that transformers gives it.
class ChatTemplate {
 public:
  // The settings must have a chat template.
  explicit ChatTemplate(const ChatSettings& settings);

  MarkedText render(const Conversation& conversation) const;

 private:
  bool probe_content_parts() const;

  jinja::Template default_;
  std::optional<jinja::Template> for_tools_;
  jinja::Dict named_tokens_;
  // A text-only model's template wants one string for a message, and drops or misprints a list.
  bool reads_parts_ = true;
};

}  // namespace sloop

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/media_reader.h"
#include "chat/reasoning_markup.h"
#include "ops/sample.h"
#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

class ChatTemplate;
struct CallMarkup;

struct Prompt {
  std::vector<int32_t> tokens;
  bool inside_reasoning = false;  // It ends in an open <think> block.
  bool inside_answer = false;     // It ends in an answer that is to be continued.
  std::vector<MediaSpan> media;
};

// How one checkpoint talks: its tokenizer, chat template, stop tokens and sampling defaults.
class ChatFormat {
 public:
  static ChatFormat load(const std::filesystem::path& model);
  // ChatML over the byte tokenizer, with no stop tokens. For models with random weights.
  static ChatFormat plain_bytes();

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const std::vector<int32_t>& stop_tokens() const { return stop_tokens_; }
  const SamplingSettings& sampling_defaults() const { return sampling_defaults_; }
  const ReasoningMarkup& reasoning() const { return reasoning_; }

  // Until then, a conversation with media is refused.
  void accept_media(MediaSupport support) {
    media_ = std::make_shared<MediaReader>(std::move(support));
  }
  bool takes(MediaKind kind) const { return media_->takes(kind); }

  // A base model has none: render() and encode() then fail, and encode_completion() still works.
  bool has_template() const { return template_ != nullptr; }
  bool template_mentions(std::string_view text) const;

  // `spelled` is the markup of a template that has no place for tools or calls. They are then
  // written into the texts of the messages.
  MarkedText render(const Conversation& conversation, const CallMarkup* spelled = nullptr) const;
  Prompt encode(const Conversation& conversation, const CallMarkup* spelled = nullptr) const;
  // A text to be continued, after the tokenizer's opening tokens. It may spell control tokens.
  Prompt encode_completion(std::string_view text) const;

 private:
  ChatFormat() = default;

  MarkedText render_continued(Conversation conversation, const CallMarkup* spelled) const;
  bool ends_inside_reasoning(const MarkedText& prompt) const;

  std::shared_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<const ChatTemplate> template_;
  std::shared_ptr<const MediaReader> media_ = std::make_shared<MediaReader>();
  std::vector<int32_t> stop_tokens_;
  SamplingSettings sampling_defaults_;
  ReasoningMarkup reasoning_ = kThinkTags;
};

}  // namespace sloop

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "ops/sample.h"
#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

class ChatTemplate;

struct Prompt {
  std::vector<int32_t> tokens;
  bool inside_reasoning = false;  // It ends in an open <think> block.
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

  // A base model has none: render() and encode() then fail, and encode_completion() still works.
  bool has_template() const { return template_ != nullptr; }

  MarkedText render(const Conversation& conversation) const;
  Prompt encode(const Conversation& conversation) const;
  // A text to be continued, after the tokenizer's opening tokens. It may spell control tokens.
  Prompt encode_completion(std::string_view text) const;

 private:
  ChatFormat() = default;

  std::shared_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<const ChatTemplate> template_;
  std::vector<int32_t> stop_tokens_;
  SamplingSettings sampling_defaults_;
};

}  // namespace sloop

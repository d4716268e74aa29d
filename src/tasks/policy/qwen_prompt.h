#pragma once

// Prompts in ChatML with pictures, for the policies that are built on a Qwen-VL model.

#include <cstdint>
#include <string_view>
#include <vector>

#include "models/config.h"
#include "models/policy/input.h"
#include "tasks/policy/prompt.h"

namespace sloop {

struct QwenMarks {
  // Fails unless the tokenizer is the one that the model's config was made for.
  QwenMarks(const TextEncoding& text, const Config& config, int vocabulary);

  int32_t turn_start = 0;
  int32_t turn_end = 0;
  int32_t picture_start = 0;
  int32_t picture = 0;
  int32_t picture_end = 0;
};

// The encoding and the marks must outlive it.
class QwenPrompt {
 public:
  QwenPrompt(const TextEncoding& text, const QwenMarks& marks) : text_(text), marks_(marks) {}

  // Each text is encoded alone.
  void add_text(std::string_view text);
  void add_token(int32_t token) { tokens_.push_back(token); }
  // `block` is the side in pixels of what becomes one token.
  void add_picture(const Frame& frame, int block);
  // `opening` is the role, and whatever is encoded together with it.
  void begin_turn(std::string_view opening);
  void end_turn();

  // What such a prompt ends with is needed, so this fails where other families cut.
  [[nodiscard]] PolicyPrompt finish(int most_tokens) &&;

 private:
  const TextEncoding& text_;
  const QwenMarks& marks_;
  std::vector<int32_t> tokens_;
};

}  // namespace sloop

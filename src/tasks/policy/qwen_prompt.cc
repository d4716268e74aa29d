#include "tasks/policy/qwen_prompt.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace sloop {

QwenMarks::QwenMarks(const TextEncoding& text, const Config& config, int vocabulary)
    : turn_start(text.token("<|im_start|>")), turn_end(text.token("<|im_end|>")) {
  const auto stated = [&](const char* key, const char* name) {
    const int32_t token = config.integer(key, {0, vocabulary - 1});
    if (!text.is_plain_bytes() && text.token(name) != token) {
      config.refuse(
          key, fmt::format("the tokenizer has {} as {}, so it is not the one from training", name,
                           text.token(name)));
    }
    return token;
  };
  picture_start = stated("vision_start_token_id", "<|vision_start|>");
  picture = stated("image_token_id", "<|image_pad|>");
  picture_end = stated("vision_end_token_id", "<|vision_end|>");
}

void QwenPrompt::add_text(std::string_view text) {
  std::ranges::copy(text_.encode(text), std::back_inserter(tokens_));
}

void QwenPrompt::add_picture(const Frame& frame, int block) {
  add_token(marks_.picture_start);
  tokens_.insert(tokens_.end(), frame.size.pixels() / block / block, marks_.picture);
  add_token(marks_.picture_end);
}

void QwenPrompt::begin_turn(std::string_view opening) {
  add_token(marks_.turn_start);
  add_text(opening);
}

void QwenPrompt::end_turn() {
  add_token(marks_.turn_end);
  add_text("\n");
}

PolicyPrompt QwenPrompt::finish(int most_tokens) && {
  if (std::ssize(tokens_) > most_tokens) {
    fail("the prompt has {} tokens with those of its frames, over the limit of {}", tokens_.size(),
         most_tokens);
  }
  return {.tokens = std::move(tokens_)};
}

}  // namespace sloop

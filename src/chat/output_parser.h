#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/reasoning_markup.h"
#include "text/tokenizer/stream_decoder.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

struct OutputRules {
  ReasoningMarkup reasoning = kThinkTags;
  // Where the prompt has left off.
  bool inside_reasoning = false;
  bool inside_answer = false;
  std::vector<int32_t> spelled_tokens;  // Special ones that are text all the same.

  [[nodiscard]] bool has_text(const Tokenizer& tokenizer, int32_t token) const;
};

// New output, in valid UTF-8. Where both are set, the reasoning came first.
struct OutputDelta {
  std::string reasoning;
  std::string answer;
};

// Splits a reply into reasoning and answer as its tokens come. Left out of both are the tags,
// the white space around the reasoning, the newlines after it, and special tokens. Only a tag at
// the very start opens reasoning.
class OutputParser {
 public:
  OutputParser(const Tokenizer& tokenizer, OutputRules rules);

  OutputDelta push(int32_t token);
  // Gives what was held back.
  OutputDelta finish();

 private:
  enum class State { start, label, reasoning_start, reasoning, answer_start, answer };

  void advance(OutputDelta& delta);
  void read_start();
  void read_label();
  void read_reasoning(OutputDelta& delta);
  void begin_answer();
  void give_reasoning(size_t size, OutputDelta& delta);
  void change_state(State state);

  const Tokenizer* tokenizer_;
  OutputRules rules_;
  StreamDecoder decoder_;
  // Where a tag is one token, its letters spelled out in other tokens are only text.
  std::optional<int32_t> open_token_;
  std::optional<int32_t> close_token_;
  State state_;
  std::string spaces_;   // Held back, since a tag may follow.
  std::string pending_;  // After spaces_: text not yet placed, which may be the start of a tag.
};

}  // namespace sloop

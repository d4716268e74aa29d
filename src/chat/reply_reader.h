#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "chat/completion.h"
#include "chat/output_parser.h"
#include "chat/stop_matcher.h"

namespace sloop {

struct ReplyRules {
  // A raw reply has no reasoning, and a score for every token. A chat's reply has scores only for
  // the tokens of its answer.
  bool raw = false;
  bool inside_reasoning = false;  // The prompt's.
  // A model whose reasoning was closed for it is apt to close it again.
  bool drop_later_tags = false;
  std::vector<std::string> stop_strings;
  std::vector<int32_t> stop_tokens;
};

// Turns the tokens of one reply into deltas.
class ReplyReader {
 public:
  ReplyReader(const Tokenizer& tokenizer, ReplyRules rules);

  // Both add to `delta`, and do nothing once the reply has ended.
  void push(int32_t token, std::optional<TokenLogprobs> logprobs, ReplyDelta& delta);
  void finish(Ending ending, ReplyDelta& delta);

  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] int generated_tokens() const { return generated_tokens_; }
  [[nodiscard]] int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  // Positions count the bytes of all that was decoded, reasoning included.
  struct Waiting {
    ScoredToken scored;
    size_t begin;
    size_t end;  // Equal to `begin` if the token finishes no character.
  };

  void take(const OutputDelta& output, ReplyDelta& delta);
  void release_text(const std::string& text, ReplyDelta& delta);
  void release_tokens(ReplyDelta& delta);
  void begin_answer(size_t position);

  const Tokenizer* tokenizer_;
  ReplyRules rules_;
  std::optional<int32_t> close_token_;
  StreamDecoder decoder_;
  OutputParser parser_;
  StopMatcher matcher_;

  size_t decoded_ = 0;
  std::optional<size_t> released_;  // The end of the text given out. Empty before the answer.
  std::deque<Waiting> waiting_;     // Until it is known whether their text is given out.
  bool reasoning_closed_ = false;
  bool ended_ = false;
  int generated_tokens_ = 0;
  int reasoning_tokens_ = 0;
};

}  // namespace sloop

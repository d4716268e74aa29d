#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/calls/call_splitter.h"
#include "chat/completion.h"
#include "chat/output_parser.h"
#include "chat/stop_matcher.h"

namespace sloop {

struct CallRules {
  const CallMarkup* markup = nullptr;  // Null: the reply has no calls.
  std::shared_ptr<const ToolSet> tools;
  bool parallel = true;        // If not, the reply ends where a second call begins.
  bool only_at_start = false;  // No call follows text.
  bool in_reasoning = true;    // The reasoning may end with calls.
};

struct ReplyRules {
  // A raw reply has no reasoning, and a score for every token. A chat's reply has scores only for
  // the tokens of its answer's text.
  bool raw = false;
  OutputRules output;
  CallRules calls;
  // A model whose reasoning was closed for it is apt to close it again.
  bool drop_later_tags = false;
  std::vector<std::string> stop_strings;  // They apply to the text, not to calls.
  std::vector<int32_t> stop_tokens;
};

// Turns the tokens of one reply into deltas.
class ReplyReader {
 public:
  ReplyReader(const Tokenizer& tokenizer, ReplyRules rules);

  // Both do nothing once the reply has ended.
  void push(int32_t token, std::optional<TokenLogprobs> logprobs);
  void finish(Ending ending);
  // What is new since the last time, in as few deltas as its order allows.
  std::vector<ReplyDelta> take();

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

  void read(const OutputDelta& output);
  void read(std::vector<OutputPiece> pieces);
  void end_reasoning();
  void add_call(CallDelta call);
  void skip_to(size_t position);
  void release_text(const std::string& text);
  void release_tokens(bool text_is_over);
  ReplyDelta& delta_before_calls();
  ReplyDelta& last_delta();

  const Tokenizer* tokenizer_;
  ReplyRules rules_;
  std::optional<int32_t> close_token_;
  StreamDecoder decoder_;
  OutputParser parser_;
  std::optional<ReasoningCalls> reasoning_calls_;  // Until the answer begins.
  std::optional<CallSplitter> splitter_;
  StopMatcher matcher_;
  std::vector<ReplyDelta> deltas_;

  size_t decoded_ = 0;
  std::optional<size_t> answer_begin_;
  size_t matched_ = 0;           // The end of the text that the matcher has had.
  size_t released_ = 0;          // The end of the text given out.
  std::deque<Waiting> waiting_;  // Until it is known whether their text is given out.
  bool reasoning_closed_ = false;
  bool has_call_ = false;
  bool has_call_too_many_ = false;
  bool ended_ = false;
  int generated_tokens_ = 0;
  int reasoning_tokens_ = 0;
};

}  // namespace sloop

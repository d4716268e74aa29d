#include "chat/reply_reader.h"

#include <algorithm>
#include <utility>

namespace sloop {

ReplyReader::ReplyReader(const Tokenizer& tokenizer, ReplyRules rules)
    : tokenizer_(&tokenizer),
      rules_(std::move(rules)),
      close_token_(tokenizer.find(kCloseReasoning)),
      decoder_(tokenizer),
      parser_(tokenizer, rules_.inside_reasoning),
      matcher_(std::move(rules_.stop_strings)) {
  if (rules_.raw) {
    released_ = 0;
  }
}

void ReplyReader::push(int32_t token, std::optional<TokenLogprobs> logprobs, ReplyDelta& delta) {
  if (ended_) {
    return;
  }
  ++generated_tokens_;
  const bool closes = token == close_token_;
  if (closes && std::exchange(reasoning_closed_, true) && rules_.drop_later_tags) {
    return;
  }

  const bool stops = std::ranges::count(rules_.stop_tokens, token) > 0;
  const bool has_text = !stops && !tokenizer_->is_special(token);
  const std::string piece = has_text ? decoder_.push(token) : "";
  if (logprobs && (has_text || rules_.raw)) {
    const std::string bytes(has_text ? tokenizer_->bytes_of(token) : "");
    waiting_.push_back({{token, bytes, std::move(logprobs)}, decoded_, decoded_ + piece.size()});
  }
  decoded_ += piece.size();

  if (!stops) {
    take(rules_.raw ? OutputDelta{.answer = piece} : parser_.push(token), delta);
  }
  if (stops || matcher_.matched()) {
    finish(Ending::stop_token, delta);
  }
}

void ReplyReader::finish(Ending ending, ReplyDelta& delta) {
  if (ended_) {
    return;
  }
  const std::string piece = decoder_.finish();
  decoded_ += piece.size();
  take(rules_.raw ? OutputDelta{.answer = piece} : parser_.finish(), delta);
  ended_ = true;
  release_text(matcher_.finish(), delta);
  delta.ending = matcher_.matched() ? Ending::stop_string : ending;
}

void ReplyReader::take(const OutputDelta& output, ReplyDelta& delta) {
  if (!output.reasoning.empty()) {
    delta.reasoning += output.reasoning;
    reasoning_tokens_ = generated_tokens_;
  }
  // Once the parser gives an answer, it holds nothing back.
  if (!released_ && !output.answer.empty()) {
    begin_answer(decoded_ - std::min(decoded_, output.answer.size()));
  }
  release_text(matcher_.push(output.answer), delta);
}

void ReplyReader::begin_answer(size_t position) {
  released_ = position;
  while (!waiting_.empty() && waiting_.front().begin < position) {
    Waiting& first = waiting_.front();
    if (first.end > position) {
      first.scored.bytes.erase(0, position - first.begin);
      first.begin = position;
    } else {
      waiting_.pop_front();
    }
  }
}

void ReplyReader::release_text(const std::string& text, ReplyDelta& delta) {
  if (released_) {
    delta.text += text;
    *released_ += text.size();
    release_tokens(delta);
  }
}

void ReplyReader::release_tokens(ReplyDelta& delta) {
  const bool all_is_kept = ended_ && !matcher_.matched();
  for (; !waiting_.empty(); waiting_.pop_front()) {
    Waiting& first = waiting_.front();
    const size_t overhang = first.end - std::min(first.end, *released_);
    if (!all_is_kept && (first.begin >= *released_ || (overhang > 0 && !ended_))) {
      return;
    }
    std::string& bytes = first.scored.bytes;
    bytes.resize(bytes.size() - std::min(bytes.size(), overhang));
    delta.tokens.push_back(std::move(first.scored));
  }
}

}  // namespace sloop

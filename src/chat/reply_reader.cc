#include "chat/reply_reader.h"

#include <algorithm>
#include <random>
#include <utility>

namespace sloop {
namespace {

// Clients tell calls apart by it through a whole conversation, whatever the seeds were.
std::string new_call_id() {
  std::random_device random;
  return fmt::format("call_{:08x}{:08x}{:08x}", random(), random(), random());
}

}  // namespace

ReplyReader::ReplyReader(const Tokenizer& tokenizer, ReplyRules rules)
    : tokenizer_(&tokenizer),
      rules_(std::move(rules)),
      close_token_(tokenizer.find(rules_.output.reasoning.close)),
      decoder_(tokenizer),
      parser_(tokenizer, rules_.output),
      matcher_(std::move(rules_.stop_strings)) {
  if (rules_.raw) {
    answer_begin_ = 0;
  }
  if (const CallRules& calls = rules_.calls; calls.markup != nullptr) {
    splitter_.emplace(*calls.markup, *calls.tools, calls.only_at_start);
    if (calls.in_reasoning) {
      reasoning_calls_.emplace(*calls.markup, *calls.tools);
    }
  }
}

void ReplyReader::push(int32_t token, std::optional<TokenLogprobs> logprobs) {
  if (ended_) {
    return;
  }
  ++generated_tokens_;
  const bool closes = token == close_token_;
  if (closes && std::exchange(reasoning_closed_, true) && rules_.drop_later_tags) {
    return;
  }

  const bool stops = std::ranges::count(rules_.stop_tokens, token) > 0;
  const bool has_text = !stops && rules_.output.has_text(*tokenizer_, token);
  const std::string piece = has_text ? decoder_.push(token) : "";
  if (logprobs && (has_text || rules_.raw)) {
    const std::string bytes(has_text ? tokenizer_->bytes_of(token) : "");
    waiting_.push_back({{token, bytes, std::move(logprobs)}, decoded_, decoded_ + piece.size()});
  }
  decoded_ += piece.size();

  if (!stops) {
    read(rules_.raw ? OutputDelta{.answer = piece} : parser_.push(token));
  }
  if (stops || matcher_.matched() || has_call_too_many_) {
    finish(Ending::stop_token);
  }
}

void ReplyReader::finish(Ending ending) {
  if (ended_) {
    return;
  }
  const std::string piece = decoder_.finish();
  decoded_ += piece.size();
  read(rules_.raw ? OutputDelta{.answer = piece} : parser_.finish());
  const bool had_call = has_call_;
  if (reasoning_calls_ && ending == Ending::stop_token) {
    std::string reasoning;
    std::vector<CallDelta> calls = std::exchange(reasoning_calls_, std::nullopt)->finish(reasoning);
    last_delta().reasoning += reasoning;
    for (size_t index = 0; index < calls.size(); ++index) {
      calls[index].index = static_cast<int>(index);
      add_call(std::move(calls[index]));
    }
  }
  end_reasoning();
  // After calls in the reasoning, there is only white space.
  if (splitter_ && has_call_ == had_call) {
    read(splitter_->finish(ending == Ending::length));
  }
  ended_ = true;
  release_text(matcher_.finish());
  release_tokens(true);

  ReplyDelta& delta = last_delta();
  delta.stop_string = matcher_.match();
  delta.ending = matcher_.matched()                          ? Ending::stop_string
                 : ending == Ending::stop_token && has_call_ ? Ending::tool_calls
                                                             : ending;
}

std::vector<ReplyDelta> ReplyReader::take() {
  std::erase_if(deltas_, [](const ReplyDelta& delta) { return delta.empty(); });
  return std::exchange(deltas_, {});
}

void ReplyReader::read(const OutputDelta& output) {
  if (!output.reasoning.empty()) {
    last_delta().reasoning +=
        reasoning_calls_ ? reasoning_calls_->push(output.reasoning) : output.reasoning;
    reasoning_tokens_ = generated_tokens_;
  }
  if (output.answer.empty()) {
    return;
  }
  // Once the parser gives an answer, it holds nothing back.
  const size_t begin = decoded_ - std::min(decoded_, output.answer.size());
  answer_begin_ = answer_begin_.value_or(begin);
  read(splitter_ ? splitter_->push(output.answer)
                 : std::vector<OutputPiece>{{output.answer, begin - *answer_begin_}});
}

void ReplyReader::read(std::vector<OutputPiece> pieces) {
  for (OutputPiece& piece : pieces) {
    if (matcher_.matched() || has_call_too_many_) {
      return;
    }
    end_reasoning();
    if (piece.call) {
      release_text(matcher_.finish());
      release_tokens(true);
      add_call(std::move(*piece.call));
    } else {
      skip_to(answer_begin_.value() + piece.offset);
      matched_ += piece.text.size();
      release_text(matcher_.push(piece.text));
    }
  }
}

void ReplyReader::end_reasoning() {
  if (reasoning_calls_) {
    last_delta().reasoning += reasoning_calls_->release();
    reasoning_calls_.reset();
  }
}

void ReplyReader::add_call(CallDelta call) {
  if (call.index > 0 && !rules_.calls.parallel) {
    has_call_too_many_ = true;
    return;
  }
  has_call_ = true;
  std::vector<CallDelta>& calls = last_delta().calls;
  if (!call.name.empty()) {
    call.id = new_call_id();
  }
  if (!calls.empty() && calls.back().index == call.index) {
    calls.back().arguments += call.arguments;
    calls.back().complete = call.complete;
  } else {
    calls.push_back(std::move(call));
  }
}

// What lies before the position is no part of the text.
void ReplyReader::skip_to(size_t position) {
  if (position <= matched_) {
    return;
  }
  matched_ = released_ = position;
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

void ReplyReader::release_text(const std::string& text) {
  if (!text.empty()) {
    delta_before_calls().text += text;
    released_ += text.size();
    release_tokens(false);
  }
}

// A token that reaches past the text waits for the rest, or is cut once none will come.
void ReplyReader::release_tokens(bool text_is_over) {
  const bool all_is_kept = ended_ && answer_begin_ && released_ == decoded_ && !matcher_.matched();
  for (; !waiting_.empty(); waiting_.pop_front()) {
    Waiting& first = waiting_.front();
    const size_t overhang = first.end - std::min(first.end, released_);
    if (!all_is_kept && (first.begin >= released_ || (overhang > 0 && !text_is_over))) {
      return;
    }
    std::string& bytes = first.scored.bytes;
    bytes.resize(bytes.size() - std::min(bytes.size(), overhang));
    delta_before_calls().tokens.push_back(std::move(first.scored));
  }
}

ReplyDelta& ReplyReader::delta_before_calls() {
  return last_delta().calls.empty() ? deltas_.back() : deltas_.emplace_back();
}

ReplyDelta& ReplyReader::last_delta() {
  return deltas_.empty() ? deltas_.emplace_back() : deltas_.back();
}

}  // namespace sloop

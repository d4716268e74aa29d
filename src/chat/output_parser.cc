#include "chat/output_parser.h"

#include <algorithm>
#include <utility>

#include "chat/calls/scanner.h"

namespace sloop {
namespace {

// Takes off and returns the leading run of `characters`.
std::string take_leading(std::string& text, std::string_view characters) {
  std::string run = text.substr(0, text.find_first_not_of(characters));
  text.erase(0, run.size());
  return run;
}

}  // namespace

bool OutputRules::has_text(const Tokenizer& tokenizer, int32_t token) const {
  return !tokenizer.is_special(token) || std::ranges::count(spelled_tokens, token) > 0;
}

OutputParser::OutputParser(const Tokenizer& tokenizer, OutputRules rules)
    : tokenizer_(&tokenizer),
      rules_(std::move(rules)),
      decoder_(tokenizer),
      open_token_(tokenizer.find(rules_.reasoning.open)),
      close_token_(tokenizer.find(rules_.reasoning.close)),
      state_(rules_.inside_reasoning ? State::reasoning_start
             : rules_.inside_answer  ? State::answer
                                     : State::start) {}

OutputDelta OutputParser::push(int32_t token) {
  OutputDelta delta;
  const bool is_reasoning = state_ > State::start && state_ < State::answer_start;
  if (token == open_token_ && state_ == State::start) {
    change_state(State::label);
  } else if (token == close_token_ && is_reasoning) {
    delta = finish();
    change_state(State::answer_start);
  } else if (rules_.has_text(*tokenizer_, token)) {
    pending_ += decoder_.push(token);
    advance(delta);
  }
  return delta;
}

OutputDelta OutputParser::finish() {
  OutputDelta delta;
  pending_ += decoder_.finish();
  advance(delta);
  if (state_ == State::start) {
    begin_answer();
    advance(delta);
  } else if (state_ == State::label || state_ == State::reasoning) {
    give_reasoning(pending_.size(), delta);
  }
  return delta;
}

// The states come in order, and one token may pass through several.
void OutputParser::advance(OutputDelta& delta) {
  if (state_ == State::start) {
    read_start();
  }
  if (state_ == State::label) {
    read_label();
  }
  if (state_ == State::reasoning_start) {
    take_leading(pending_, kSpaces);
    state_ = pending_.empty() ? state_ : State::reasoning;
  }
  if (state_ == State::reasoning) {
    read_reasoning(delta);
  }
  if (state_ == State::answer_start) {
    take_leading(pending_, "\r\n");
    state_ = pending_.empty() ? state_ : State::answer;
  }
  if (state_ == State::answer) {
    delta.answer += std::exchange(pending_, {});
  }
}

void OutputParser::read_start() {
  spaces_ += take_leading(pending_, kSpaces);
  const bool may_be_tag =
      open_token_ ? pending_.empty() : rules_.reasoning.open.starts_with(pending_);
  if (!open_token_ && pending_.starts_with(rules_.reasoning.open)) {
    pending_.erase(0, rules_.reasoning.open.size());
    change_state(State::label);
  } else if (!may_be_tag) {
    begin_answer();
  }
}

void OutputParser::read_label() {
  Scanner input = {.text = pending_};
  if (input.take(rules_.reasoning.label) != Match::undecided) {
    pending_.erase(0, input.position);
    change_state(State::reasoning_start);
  }
}

void OutputParser::begin_answer() {
  const bool space_is_added = tokenizer_->adds_leading_space() && spaces_.starts_with(' ');
  pending_.insert(0, spaces_, space_is_added ? 1 : 0);
  change_state(State::answer);
}

void OutputParser::read_reasoning(OutputDelta& delta) {
  if (close_token_) {
    give_reasoning(pending_.size(), delta);
  } else if (const size_t tag = pending_.find(rules_.reasoning.close); tag != std::string::npos) {
    give_reasoning(tag, delta);
    pending_.erase(0, rules_.reasoning.close.size());
    change_state(State::answer_start);
  } else {
    give_reasoning(Scanner{.text = pending_}.take_until(rules_.reasoning.close).size(), delta);
  }
}

// Moves the first `size` pending bytes to the reasoning, holding back white space at their end.
void OutputParser::give_reasoning(size_t size, OutputDelta& delta) {
  const std::string_view text = std::string_view(pending_).substr(0, size);
  const size_t solid = text.find_last_not_of(kSpaces) + 1;
  if (solid > 0) {
    delta.reasoning.append(std::exchange(spaces_, {})).append(text.substr(0, solid));
  }
  spaces_ += text.substr(solid);
  pending_.erase(0, size);
}

void OutputParser::change_state(State state) {
  state_ = state;
  spaces_.clear();
}

}  // namespace sloop

#include "chat/output_parser.h"

#include <algorithm>
#include <utility>

namespace sloop {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";

// Takes off and returns the leading run of `characters`.
std::string take_leading(std::string& text, std::string_view characters) {
  std::string run = text.substr(0, text.find_first_not_of(characters));
  text.erase(0, run.size());
  return run;
}

// How many of the text's last bytes may be the start of the tag.
size_t unfinished_tag_size(std::string_view text, std::string_view tag) {
  size_t size = std::min(text.size(), tag.size() - 1);
  while (!text.ends_with(tag.substr(0, size))) {
    --size;
  }
  return size;
}

}  // namespace

OutputParser::OutputParser(const Tokenizer& tokenizer, bool inside_reasoning)
    : tokenizer_(&tokenizer),
      decoder_(tokenizer),
      open_token_(tokenizer.find(kOpenReasoning)),
      close_token_(tokenizer.find(kCloseReasoning)),
      state_(inside_reasoning ? State::reasoning_start : State::start) {}

OutputDelta OutputParser::push(int32_t token) {
  OutputDelta delta;
  const bool is_reasoning = state_ == State::reasoning_start || state_ == State::reasoning;
  if (token == open_token_ && state_ == State::start) {
    change_state(State::reasoning_start);
  } else if (token == close_token_ && is_reasoning) {
    delta = finish();
    change_state(State::answer_start);
  } else if (!tokenizer_->is_special(token)) {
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
  } else if (state_ == State::reasoning) {
    give_reasoning(pending_.size(), delta);
  }
  return delta;
}

// The states come in order, and one token may pass through several.
void OutputParser::advance(OutputDelta& delta) {
  if (state_ == State::start) {
    read_start();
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
  const bool may_be_tag = open_token_ ? pending_.empty() : kOpenReasoning.starts_with(pending_);
  if (!open_token_ && pending_.starts_with(kOpenReasoning)) {
    pending_.erase(0, kOpenReasoning.size());
    change_state(State::reasoning_start);
  } else if (!may_be_tag) {
    begin_answer();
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
  } else if (const size_t tag = pending_.find(kCloseReasoning); tag != std::string::npos) {
    give_reasoning(tag, delta);
    pending_.erase(0, kCloseReasoning.size());
    change_state(State::answer_start);
  } else {
    give_reasoning(pending_.size() - unfinished_tag_size(pending_, kCloseReasoning), delta);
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

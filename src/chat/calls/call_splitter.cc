#include "chat/calls/call_splitter.h"

#include <algorithm>
#include <utility>

#include "chat/calls/loose_json.h"
#include "chat/calls/tool_set.h"

namespace sloop {

CallSplitter::CallSplitter(const CallMarkup& markup, const ToolSet& tools, bool only_at_start)
    : markup_(&markup), tools_(&tools), only_at_start_(only_at_start || markup.only_at_start) {}

std::vector<OutputPiece> CallSplitter::push(std::string_view text) {
  buffer_ += text;
  scan(false);
  return std::exchange(pieces_, {});
}

std::vector<OutputPiece> CallSplitter::finish(bool cut_short) {
  input_.text = buffer_;
  // A reader that is told of the end would forgive what is missing, and complete the call.
  while (cut_short && reader_ && !in_call_) {
    end_block();
    scan(false);
  }
  if (cut_short && in_call_) {
    reader_->cut_short(input_, *this);
    return std::exchange(pieces_, {});
  }
  scan(true);
  if (!follows_call_ && !spaces_.empty()) {
    pieces_.push_back({.text = spaces_, .offset = dropped_ - spaces_.size()});
  }
  return std::exchange(pieces_, {});
}

void CallSplitter::scan(bool ended) {
  input_.text = buffer_;
  input_.ended = ended;
  while ((reader_ || read_text()) && reader_->read(input_, *this)) {
    end_block();
  }
  const size_t settled = std::exchange(input_.settled, 0);
  buffer_.erase(0, settled);
  dropped_ += settled;
  input_.position -= settled;
  input_.text = buffer_;
}

// Returns whether it has come to a block.
bool CallSplitter::read_text() {
  const std::string_view opening = markup_->frame.opening;
  give_text(input_.take_until(opening));
  if (only_at_start_ && has_text_) {
    give_text(input_.take_bytes(std::string_view::npos));
  }
  if (!input_.took(opening)) {
    return false;
  }
  reader_ = markup_->make_reader(*tools_);
  block_has_call_ = false;
  return true;
}

void CallSplitter::end_block() {
  reader_.reset();
  input_.position = input_.settled;
  if (!block_has_call_) {
    give_text(input_.take_bytes(markup_->frame.opening.size()));
  }
}

// The text is what was taken last.
void CallSplitter::give_text(std::string_view text) {
  input_.settle();
  const size_t solid = text.find_last_not_of(kSpaces) + 1;
  if (solid > 0) {
    std::string given = std::exchange(spaces_, {}).append(text.substr(0, solid));
    if (follows_call_ && !has_text_) {
      given.erase(0, given.find_first_not_of(kSpaces));
    }
    const size_t offset = dropped_ + input_.position - (text.size() - solid) - given.size();
    pieces_.push_back({.text = std::move(given), .offset = offset});
    has_text_ = true;
    follows_call_ = false;
  }
  spaces_ += text.substr(solid);
}

void CallSplitter::begin_call(std::string_view name) {
  pieces_.push_back({.call = {{.index = calls_++, .name = std::string(name)}}});
  spaces_.clear();
  block_has_call_ = in_call_ = follows_call_ = true;
}

void CallSplitter::add_arguments(std::string_view json) {
  if (!json.empty()) {
    open_call().arguments += json;
  }
}

void CallSplitter::end_call() {
  open_call().complete = true;
  in_call_ = false;
}

CallDelta& CallSplitter::open_call() {
  if (pieces_.empty()) {
    pieces_.push_back({.call = {{.index = calls_ - 1}}});
  }
  return pieces_.back().call.value();
}

std::string ReasoningCalls::push(std::string_view reasoning) {
  held_ += reasoning;
  return take(splitter_.push(reasoning));
}

std::string ReasoningCalls::release() {
  calls_.clear();
  return std::exchange(held_, {});
}

std::vector<CallDelta> ReasoningCalls::finish(std::string& reasoning) {
  // Only a call that the model finished by itself counts.
  reasoning += take(splitter_.finish(true));
  const bool are_real = !calls_.empty() && std::ranges::all_of(calls_, [&](const CallDelta& call) {
    return call.complete && tools_->find(call.name) != nullptr && read_loose_json(call.arguments);
  });
  if (!are_real) {
    reasoning += release();
  }
  return std::move(calls_);
}

std::string ReasoningCalls::take(std::vector<OutputPiece> pieces) {
  size_t end = given_;
  for (OutputPiece& piece : pieces) {
    if (!piece.call) {
      end = piece.offset + piece.text.size();
      calls_.clear();
    } else if (!piece.call->name.empty()) {
      calls_.push_back(std::move(*piece.call));
    } else {
      calls_.back().arguments += piece.call->arguments;
      calls_.back().complete = piece.call->complete;
    }
  }
  std::string reasoning = held_.substr(0, end - given_);
  given_ = end;
  held_.erase(0, reasoning.size());
  return reasoning;
}

}  // namespace sloop

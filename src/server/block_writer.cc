#include "server/block_writer.h"

#include <utility>

#include "server/fields.h"

namespace sloop::server {

Json Block::arguments() const {
  if (state != State::complete) {
    return object();
  }
  try {
    return Json::verbatim(Field::parse(text, "the arguments").json());
  } catch (const Error&) {
    // Past the parser's limits. The client still sees what the model wrote.
    return object({{"arguments", text}});
  }
}

void BlockWriter::take(ReplyDelta delta) {
  add(Block::Kind::reasoning, delta.reasoning);
  add(Block::Kind::text, delta.text, delta.tokens);
  for (const CallDelta& call : delta.calls) {
    if (!call.id.empty()) {
      open({.kind = Block::Kind::call, .call_id = call.id, .tool = call.name});
    }
    add(Block::Kind::call, call.arguments);
    if (call.complete) {
      close(Block::State::complete);
    }
  }
  if (delta.ending) {
    ending_ = *delta.ending;
    stop_string_ = std::move(delta.stop_string);
    close(ending_ == Ending::length ? Block::State::cut_short : Block::State::complete);
  }
}

void BlockWriter::open(Block block) {
  close(Block::State::complete);
  block.index = blocks_.size();
  blocks_.push_back(std::move(block));
  if (delivery().streamed) {
    write_opened(blocks_.back());
  }
}

void BlockWriter::add(Block::Kind kind, const std::string& text,
                      std::span<const ScoredToken> tokens) {
  if (text.empty() && tokens.empty()) {
    return;
  }
  if (!is_open(kind)) {
    open({.kind = kind});
  }
  Block& block = blocks_.back();
  block.text += text;
  block.tokens.insert(block.tokens.end(), tokens.begin(), tokens.end());
  if (delivery().streamed) {
    write_added(block, text, tokens);
  }
}

void BlockWriter::close(Block::State state) {
  if (blocks_.empty() || blocks_.back().state != Block::State::open) {
    return;
  }
  blocks_.back().state = state;
  if (delivery().streamed) {
    write_closed(blocks_.back());
  }
}

bool BlockWriter::is_open(Block::Kind kind) const {
  return !blocks_.empty() && blocks_.back().kind == kind &&
         blocks_.back().state == Block::State::open;
}

}  // namespace sloop::server

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/reply_writer.h"

namespace sloop::server {

// An unbroken run of reasoning or text, or one call.
struct Block {
  enum class Kind : uint8_t { reasoning, text, call };
  enum class State : uint8_t { open, complete, cut_short };

  Kind kind = Kind::text;
  State state = State::open;
  size_t index = 0;
  std::string call_id;
  std::string tool;
  std::string text;  // Of a call, its arguments.
  std::vector<ScoredToken> tokens;

  // A call's arguments as an object, which is empty unless the call is complete.
  [[nodiscard]] Json arguments() const;
};

// For protocols whose one reply is a series of blocks. A stream and a whole reply are written from
// the same blocks, so they agree.
class BlockWriter : public ReplyWriter {
 protected:
  using ReplyWriter::ReplyWriter;

  [[nodiscard]] const std::vector<Block>& blocks() const { return blocks_; }
  // These two once the reply has ended.
  [[nodiscard]] Ending ending() const { return ending_; }
  [[nodiscard]] const std::string& stop_string() const { return stop_string_; }

  virtual void write_opened(const Block& /*block*/) {}
  virtual void write_added(const Block& block, std::string_view text,
                           std::span<const ScoredToken> tokens) = 0;
  virtual void write_closed(const Block& block) = 0;

 private:
  void take(ReplyDelta delta) final;
  void open(Block block);
  void add(Block::Kind kind, const std::string& text, std::span<const ScoredToken> tokens = {});
  void close(Block::State state);
  [[nodiscard]] bool is_open(Block::Kind kind) const;

  std::vector<Block> blocks_;
  Ending ending_ = Ending::stop_token;
  std::string stop_string_;
};

}  // namespace sloop::server

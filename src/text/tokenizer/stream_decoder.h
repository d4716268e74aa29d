#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace sloop {

// Turns tokens into text as they come. Each result is valid UTF-8: a character waits for its last
// byte, and bytes that can be no character become U+FFFD.
class StreamDecoder {
 public:
  explicit StreamDecoder(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  std::string push(int32_t token);
  // U+FFFD if the tokens ended inside a character.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  std::string unfinished_;
};

// The whole text of some tokens, special ones included.
std::string decode(const Tokenizer& tokenizer, std::span<const int32_t> tokens);

}  // namespace sloop

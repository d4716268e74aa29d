#include "tasks/encoder_input.h"

#include <utility>

namespace sloop {

void EncoderInputs::add(EncoderInput input) {
  tokens_ += input.tokens.size();
  inputs_.push_back(std::move(input));
  if (size() > kMaxInputs || tokens_ > kMaxRequestTokens) {
    fail("a request may have {} inputs and {} tokens in all; send several", kMaxInputs,
         kMaxRequestTokens);
  }
}

void refuse_length(size_t index, size_t tokens, int limit) {
  throw BadItem(
      index,
      fmt::format("has {} tokens, but this model's maximum context length is {}", tokens, limit),
      /*is_too_long=*/true);
}

}  // namespace sloop

#include "tasks/encoder_input.h"

#include <utility>

namespace sloop {

void EncoderInputs::add(EncoderInput input) {
  tokens_ += input.tokens.size();
  for (const MediaSpan& span : input.media) {
    image_bytes_ += span.skipped == 0 ? span.input->host_bytes : 0;
  }
  if (image_bytes_ > kMaxRequestImageBytes) {
    fail("a request's images may have {} MiB of pixels in all; send several",
         kMaxRequestImageBytes >> 20);
  }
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

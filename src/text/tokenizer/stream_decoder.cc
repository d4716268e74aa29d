#include "text/tokenizer/stream_decoder.h"

#include <utility>

#include "text/utf8.h"

namespace sloop {

std::string StreamDecoder::push(int32_t token) {
  const std::string bytes = std::exchange(unfinished_, {}).append(tokenizer_->bytes_of(token));
  std::string text;
  for (size_t position = 0; position < bytes.size();) {
    const Character character = character_at(bytes, position);
    if (character.code == Character::kUnfinished) {
      unfinished_ = bytes.substr(position);
    } else {
      text += to_utf8(character.valid() ? character.code : kReplacementCharacter);
    }
    position += character.size;
  }
  return text;
}

std::string StreamDecoder::finish() {
  return std::exchange(unfinished_, {}).empty() ? "" : to_utf8(kReplacementCharacter);
}

std::string decode(const Tokenizer& tokenizer, std::span<const int32_t> tokens) {
  StreamDecoder decoder(tokenizer);
  std::string text;
  for (const int32_t token : tokens) {
    text += decoder.push(token);
  }
  text += decoder.finish();
  return text.substr(tokenizer.adds_leading_space() && text.starts_with(' ') ? 1 : 0);
}

}  // namespace sloop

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

}  // namespace sloop

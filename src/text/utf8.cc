#include "text/utf8.h"

#include <utf8proc.h>

#include <array>

namespace sloop {

// utf8proc_iterate() tells neither how long a bad sequence is, nor whether it was only cut short.
Character character_at(std::string_view text, size_t position) {
  const int lead = static_cast<unsigned char>(text[position]);
  if (lead < 0x80) {
    return {lead, 1};
  }
  if (lead < 0xC2 || lead > 0xF4) {
    return {Character::kInvalid, 1};
  }

  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  int32_t code = lead & (0x7F >> size);
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t index = 1; index < size; ++index) {
    if (position + index == text.size()) {
      return {Character::kUnfinished, index};
    }
    const int byte = static_cast<unsigned char>(text[position + index]);
    if (byte < lowest || byte > highest) {
      return {Character::kInvalid, index};
    }
    code = code << 6 | (byte & 0x3F);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {code, size};
}

Character character_before(std::string_view text, size_t end) {
  for (size_t size = 1; size <= 4 && size <= end; ++size) {
    const Character character = character_at(text, end - size);
    if (character.valid() && character.size == size) {
      return character;
    }
  }
  return {Character::kInvalid, 1};
}

std::string to_utf8(int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_utf8(std::string_view bytes) {
  for (size_t position = 0; position < bytes.size();) {
    const Character character = character_at(bytes, position);
    if (!character.valid()) {
      return false;
    }
    position += character.size;
  }
  return true;
}

bool is_white_space(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace sloop

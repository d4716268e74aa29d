#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace sloop {

inline constexpr int32_t kReplacementCharacter = 0xFFFD;

// One step through text that may not be UTF-8. A bad sequence is as long as it could still have
// become a character, and at least one byte: the unit that Unicode replaces with one U+FFFD.
struct Character {
  static constexpr int32_t kInvalid = -1;
  static constexpr int32_t kUnfinished = -2;  // The text ended inside it.

  int32_t code;
  size_t size;

  bool valid() const { return code >= 0; }
};

inline bool is_ascii(char byte) {
  return static_cast<unsigned char>(byte) < 0x80;
}

Character character_at(std::string_view text, size_t position);
// The character that ends at `end`, which must be above 0.
Character character_before(std::string_view text, size_t end);
std::string to_utf8(int32_t code);
bool is_utf8(std::string_view bytes);

// Unicode's White_Space property.
bool is_white_space(int32_t code);

}  // namespace sloop

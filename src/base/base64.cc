#include "base/base64.h"

#include <openssl/evp.h>

#include <algorithm>

namespace sloop {
namespace {

unsigned char* unsigned_bytes(std::string& text) {
  return reinterpret_cast<unsigned char*>(text.data());
}

}  // namespace

std::string encode_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(unsigned_bytes(text), reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> decode_base64(std::string_view text) {
  std::string digits(text);
  std::erase_if(
      digits, [](char digit) { return digit == '=' || static_cast<unsigned char>(digit) <= ' '; });
  std::ranges::replace(digits, '-', '+');
  std::ranges::replace(digits, '_', '/');
  const size_t size = digits.size() * 3 / 4;
  digits.resize((digits.size() + 3) / 4 * 4, 'A');

  std::string bytes(digits.size() / 4 * 3, '\0');
  if (EVP_DecodeBlock(unsigned_bytes(bytes), unsigned_bytes(digits),
                      static_cast<int>(digits.size())) < 0) {
    return std::nullopt;
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace sloop
